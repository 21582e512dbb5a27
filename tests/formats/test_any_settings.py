"""Whatever a key of a TOML file holds, its reader gives a result or names the file."""

import json
import tomllib
from types import SimpleNamespace

import pytest

from lapdata.domain.errors import LapdataError
from lapdata.formats.text import read_text
from lapdata.models.recipes import load_recipe
from lapdata.store.protocols import read_protocol
from lapdata.store.settings import Settings, read_settings
from lapdata.system.assets import bundled
from lapdata.workflows.quality.qc_rules import read_thresholds
from tests.labelme_files import put

ODD = ["true", "-1", "0.5", "1e300", "nan", "9" * 30, "1979-05-27", "[]", "[[1], 2]", "{}"]
ODD += ["{a = 1}", *map(json.dumps, ("", "\0", "~nobody-at-all", "idna", "../x", "x" * 5000))]


def shipped_keys(name):
    folder, file = name.split("/")
    for key, value in tomllib.loads((bundled(folder) / file).read_text()).items():
        yield key
        yield from (f"{key}.{inner}" for inner in (value if isinstance(value, dict) else ()))


def settings_in_use(root):
    settings = read_settings(root)
    read_protocol(settings.protocol, root)
    return read_text(put(root / "text", "é".encode()), settings.encoding)


def recipe(root):
    return load_recipe("own", root)


READERS = [
    ("lapdata.toml", "", list(Settings.model_fields), settings_in_use),
    ("qc/rules.toml", "", None, lambda root: read_thresholds(SimpleNamespace(root=root))),
    ("qc/agreement.toml", "", None, lambda root: read_protocol("agreement", root)),
    ("models/own.toml", "", ["extends", "network", "network.architecture"], recipe),
    *(
        ("models/own.toml", f'extends = "{name}"\n', [*shipped_keys(f"models/{name}.toml")], recipe)
        for name in ("amay-net", "accurate", "unet", "vivim", "vivit")
    ),
]


@pytest.mark.parametrize(("name", "start", "keys", "read"), READERS)
def test_no_value_of_any_key_gives_a_traceback(tmp_path, name, start, keys, read):
    causes = set()
    for key in keys or shipped_keys(name):
        for value in ODD:
            put(tmp_path / name, f"{start}{key} = {value}".encode())
            try:
                read(tmp_path)
            except LapdataError as error:
                causes.add(str(error))
    assert any(name in cause for cause in causes)


def test_the_fetched_folder_is_the_machines_or_else_the_workspaces(tmp_path, monkeypatch):
    for written, folder in (("", None), ("here", tmp_path / "here")):
        put(tmp_path / "lapdata.toml", f'offline = "{written}"'.encode())
        assert read_settings(tmp_path).offline == folder
    monkeypatch.setenv("LAPDATA_OFFLINE", str(tmp_path / "there"))
    assert read_settings(tmp_path).weights == tmp_path / "there/weights"
