import gc
import os
import signal
import sys
from dataclasses import dataclass
from json import loads
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import providers

from lapdata.store import store
from tests.integrations.ray_nodes.nodes import LOOPBACK_ONLY

# On a busy machine torch's threads spin for each other, and a tiny network takes minutes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.update(LOOPBACK_ONLY)  # Ray reads these once, whichever test first imports it.
os.environ.pop("LAPDATA_OFFLINE", None)  # It would override the settings of the tests' workspaces.

gc.set_threshold(50_000)  # With torch and the rest loaded, each collection is slow.

# A job in the background ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Drawn footage shows no inside of a body. `tests.screened.with_screen` turns the screen on again.
store.NEW_SETTINGS = store.NEW_SETTINGS.replace("# screen = true", "screen = false")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=(Phase.explicit, Phase.generate, Phase.shrink),
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of whichever of our modules earlier tests have loaded.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LAPDATA_TEST_DATA")
    if not folder:
        pytest.skip("LAPDATA_TEST_DATA does not name the real data")
    return Path(folder).resolve()


@pytest.fixture
def stand_in_screen(monkeypatch):
    """Takes the place of the screen's model. Its `seen` counts the pictures that it was shown."""
    from tests.screened import ByColour

    stand_in = ByColour()
    monkeypatch.setattr("lapdata.workflows.privacy.screening._load_screen", lambda *_: stand_in)
    return stand_in


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run `lapdata ARGS` in this process, in `tmp_path`, and check its exit status.

    What a command prints for people must end with the next step.
    """
    from lapdata.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["lapdata", *map(str, args)])
        with pytest.raises(SystemExit) as stop:
            main()
        finished = Finished(stop.value.code or 0, *capsys.readouterr())
        assert finished.status == status, finished.out + finished.err
        if not status and not {"--json", "--help", "--version"} & set(sys.argv):
            assert finished.out.splitlines()[-1].startswith("Next: "), finished.out
        return finished

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server, or a file's fixtures, run in one process."""
    for item in items:
        group = "label_studio" if item.path.parent.name == "label_studio" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With LAPDATA_NO_SKIPS set, only the GPU's tests may skip."""
    report = yield
    if report.skipped and os.environ.get("LAPDATA_NO_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which is not allowed here: {report.longrepr}"
    return report
