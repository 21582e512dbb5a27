"""What the driver and the nodes compare, with no cluster."""

import lapdata
from lapdata.integrations.ray_cluster import _survey


def test_the_version_is_the_code_and_the_screens_function_however_installed(tmp_path, monkeypatch):
    def version(name, data, code="", screen=""):
        files = {
            "lapdata/__init__.py": code,
            f"{data}/qc/out-of-body.json": screen,
            f"{data}/migrations/env.py": "migrate()",
        }
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        monkeypatch.setattr(lapdata.__spec__, "origin", f"{tmp_path}/{name}/lapdata/__init__.py")
        return _survey([])()[0]

    checkout = version("checkout", ".")
    assert version("wheel", "lapdata/_bundled") == checkout
    assert version("edited", ".", code="new") != checkout
    assert version("refitted", ".", screen="new") != checkout
    assert version("refitted-wheel", "lapdata/_bundled", screen="new") != checkout
