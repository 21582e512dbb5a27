"""Recipes, protocols and migrations: in the wheel, in a checkout, or a workspace's own."""

from pathlib import Path

from lapdata.domain.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).resolve().parent.parent


def bundled(folder: str) -> Path:
    """The shipped `models`, `qc` or `migrations` folder."""
    in_wheel = _PACKAGE / "_bundled"
    return (in_wheel if in_wheel.is_dir() else _PACKAGE.parent) / folder


def tomls_in(folder: str, workspace: Path | None) -> dict[str, Path]:
    """By name. The workspace's own wins."""
    places = [bundled(folder), *([workspace / folder] if workspace else [])]
    return {file.stem: file for place in places for file in place.glob("*.toml")}


def find_toml(folder: str, name: str, workspace: Path | None, but: str = "") -> Path:
    """`folder/name.toml`. `but` names a file there of another kind."""
    files = tomls_in(folder, workspace)
    files.pop(but, None)
    if name not in files:
        raise UsageError(f"{folder}/ has no {name}.toml{did_you_mean(name, files)}")
    return files[name]
