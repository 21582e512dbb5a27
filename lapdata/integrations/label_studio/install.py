"""Label Studio's own environment, installed once for each user.

It cannot share lapdata's: it pins old releases of many libraries, and of its own SDK.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock
from platformdirs import user_cache_path

from lapdata.domain.progress import Progress, no_progress
from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.integrations.label_studio.wheels import (
    PINNED,
    RECIPE,
    VERSION,
    made_for,
    record_wheels,
    requirements,
    sound_wheels,
    this_system,
)
from lapdata.system.durable import staged_folder, write_whole

DATABASE = "label_studio.sqlite3"

_LAUNCHER = Path(__file__).parent / "hosted" / "launcher.py"
# Label Studio reads bare names such as HOST, DEBUG and USERNAME, so it inherits only these.
_INHERITED = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "SYSTEMROOT", "TMPDIR", "TEMP")
_SETTINGS = {
    "DJANGO_SETTINGS_MODULE": "label_studio.core.settings.label_studio",
    "LOG_LEVEL": "WARNING",
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "DISABLE_SIGNUP_WITHOUT_LINK": "true",
    "CORS_ALLOW_ALL_ORIGINS": "false",
    "DEBUG_MODAL_EXCEPTIONS": "false",
    "fflag_feat_utc_210_prediction_validation_15082025": "true",
    "EDITOR_KEYMAP": '{"annotation:submit":{"key":"enter","mac":"enter"}}',
}


@dataclass(frozen=True, slots=True)
class Installation:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    @property
    def packages(self) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": self.folder}))

    @property
    def empty_database(self) -> Path:
        """Migrated, with no user and no secret. Copying it saves a minute of migrations."""
        return self.folder / DATABASE

    def launch(
        self,
        state: Path,
        listeners: Sequence[Mapping[str, object]],
        settings: Mapping[str, str],
        log: IO[bytes],
    ) -> subprocess.Popen[bytes]:
        """Run the launcher, which lives until its stdin closes. With no listener it migrates."""
        process = subprocess.Popen(
            [self.python, "-I", "-X", "utf8", _LAUNCHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            cwd=state,
            env=server_environment(state) | dict(settings),
            start_new_session=True,  # Ctrl+C is for lapdata, which may still need the server
        )
        if process.stdin:
            process.stdin.write(json.dumps(listeners).encode() + b"\n")
        return process


def server_environment(state: Path) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return inherited | _SETTINGS | {"HOME": str(state), "BASE_DATA_DIR": str(state)}


def install(progress: Progress = no_progress, offline: Path | None = None) -> Installation:
    """The installed Label Studio. The first call takes it from a fetched folder, if one is named,
    or else downloads it as pip is configured to."""
    home = user_cache_path("lapdata") / f"label-studio-{VERSION}-{RECIPE}"
    ready = home / "ready"
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if ready.exists():
                found = Installation(home / ready.read_text())
                if found.python.exists() and found.empty_database.exists():
                    return found
            wheels = offline and sound_wheels(offline)
            for abandoned in home.glob("env-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            # A new folder each time: the pip of a killed attempt may still be writing to its own.
            fresh = Installation(Path(tempfile.mkdtemp(prefix="env-", dir=home)))
            _build(fresh, wheels, home / "install.log", progress)
            write_whole(ready, fresh.folder.name.encode())
            return fresh
    except OSError as error:
        raise LabelStudioError(f"cannot install Label Studio in {home}: {error}") from error


def fetch_wheels(wheels: Path, progress: Progress) -> None:
    """Download the packages, and build those that come as source. pip's cache resumes it."""
    progress(activity := f"Label Studio {VERSION} (a few minutes)", 0, 1)
    with staged_folder(wheels) as staging, tempfile.TemporaryDirectory() as scratch:
        log = wheels.with_name("fetch.log")
        command = ["wheel", "--prefer-binary", "--wheel-dir", str(staging)]
        if not _run_pip(Installation(Path(scratch)), command, {}, log, staging):
            raise LabelStudioError(last_line(log))
        log.unlink()
        record_wheels(staging)
    progress(activity, 1, 1)


def last_line(log: Path) -> str:
    lines = log.read_text("utf-8", "replace").strip().splitlines()
    return f"{lines[-1] if lines else 'no message'} (see {log})"


def _run_pip(
    target: Installation,
    command: Sequence[str],
    settings: Mapping[str, str],
    log_path: Path,
    wheels: Path | None = None,
) -> bool:
    """Make the environment, and give its pip the requirements. lapdata's own may have no pip.

    `wheels` is where the command leaves the packages, if not in the environment.
    """

    def steps() -> Iterator[list[str | Path]]:
        yield [sys.executable, "-I", "-m", "venv", target.folder]
        pip: list[str | Path] = [target.python, "-I", "-m", "pip", *command]
        pip += ["--no-input", "--disable-pip-version-check"]
        yield [*pip, "--no-deps", *(f"{name}=={version}" for name, version in PINNED.items())]
        yield [*pip, *requirements(wheels.glob("*.whl") if wheels else [target.packages])]

    with log_path.open("wb") as log:
        run = partial(subprocess.run, stdout=log, stderr=log, env=os.environ | dict(settings))
        return not any(run(step).returncode for step in steps())


def _build(target: Installation, wheels: Path | None, log_path: Path, progress: Progress) -> None:
    progress(activity := f"Installing Label Studio {VERSION} (once, a few minutes)", 0, 2)
    command, settings = ["install", "--no-compile", "--prefer-binary", "--no-warn-conflicts"], {}
    hint = "The first start needs the network, or a folder from `lapdata fetch`"
    if wheels:
        # pip's own settings could name another source.
        command += ["--isolated", "--no-index", "--find-links", str(wheels)]
        settings = {"PIP_CONFIG_FILE": os.devnull}
        hint = f"The packages are for {made_for(wheels)}, and this is for {this_system()}"
    if not _run_pip(target, command, settings, log_path):
        cause = last_line(log_path)
        raise LabelStudioError(f"cannot install Label Studio {VERSION}: {cause}. {hint}")
    progress(activity, 1, 2)
    with log_path.open("ab") as log, tempfile.TemporaryDirectory(dir=target.folder) as scratch:
        with target.launch(Path(scratch), [], {}, log) as process:
            if process.wait():
                raise LabelStudioError(f"Label Studio does not run: {last_line(log_path)}")
        write_whole(target.empty_database, Path(scratch, DATABASE).read_bytes())
    progress(activity, 2, 2)
