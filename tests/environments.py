"""Other programs' virtual environments, which tests and benchmarks install on first use."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

CACHE = Path(os.environ.get("LAPDATA_TEST_CACHE", Path.home() / ".cache" / "lapdata-tests"))


def _folder_for(requirements):
    CACHE.mkdir(parents=True, exist_ok=True)
    key = " ".join((sys.implementation.cache_tag, *requirements))
    return CACHE / hashlib.sha256(key.encode()).hexdigest()[:12]


def python_with(*requirements):
    """The interpreter of an environment that holds just these requirements."""
    folder = _folder_for(requirements)
    interpreter = folder / "bin" / "python"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([interpreter, "-m", "pip", "install", "-q", *requirements], check=True)
            (folder / "ready").touch()
    return interpreter


def packages_beside(*requirements):
    """A folder for PYTHONPATH with just these packages. All that they need, such as torch, they
    take from this environment."""
    folder = _folder_for(requirements)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            install = ("pip", "install", "-q", "--no-deps", "--upgrade", "--target", folder)
            subprocess.run([sys.executable, "-m", *install, *requirements], check=True)
            (folder / "ready").touch()
    return folder


def ffmpeg(*arguments):
    if shutil.which("ffmpeg") is None:
        pytest.skip("the ffmpeg program is not installed")
    subprocess.run(["ffmpeg", "-v", "error", *arguments], check=True)


def skip_without_libraries(python, module):
    """Qt's wheels need system libraries that a bare machine may lack."""
    errors = subprocess.run(
        [python, "-c", f"import {module}"], capture_output=True, text=True
    ).stderr
    if "cannot open shared object file" in errors:
        pytest.skip(errors.splitlines()[-1])
