"""The real LabelMe window, driven offscreen in an environment of its own."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.environments import python_with, skip_without_libraries
from tests.waiting import PATIENCE_S

# This is LabelMe's private API, so the version is pinned. With a later osam it does not start.
LABELME = "labelme==7.9.1", "osam==0.8.1"

_DRIVER = """
import json, os, sys
from PySide6 import QtCore, QtWidgets
from labelme._app import MainWindow

def fail(self, *, title, message):
    print(title, message, file=sys.stderr, flush=True)
    os._exit(1)

MainWindow.show_error_message = fail  # A dialog would wait for ever.
application = QtWidgets.QApplication([])
window = MainWindow()
for file, flags in json.load(sys.stdin).items():
    assert window._load_file(image_or_label_path=file), file
    application.processEvents()
    for flag in flags:
        [box] = window._docks.flag_list.findItems(flag, QtCore.Qt.MatchFlag.MatchExactly)
        box.setCheckState(QtCore.Qt.CheckState.Checked)
    application.processEvents()
    assert window.save_labels(label_path=file), file
os._exit(0)
"""


def save_in_labelme(files, tick=None):
    """Open each JSON file, tick the flags that `tick` lists for it, and save it in place."""
    ticks = {Path(file).resolve(): flags for file, flags in (tick or {}).items()}
    jobs = {str(path): ticks.pop(path, []) for path in (Path(file).resolve() for file in files)}
    assert not ticks, f"not among the files: {list(ticks)}"
    python = python_with(*LABELME)
    skip_without_libraries(python, "PySide6.QtWidgets")
    with tempfile.TemporaryDirectory() as home:
        settings = {"QT_QPA_PLATFORM": "offscreen", "HOME": home, "XDG_CONFIG_HOME": home}
        # Importing OpenCV can point Qt's variables at other plugins.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("QT_")}
        finished = subprocess.run(
            [python, "-c", _DRIVER],
            input=json.dumps(jobs),
            env=inherited | settings,
            text=True,
            capture_output=True,
            timeout=PATIENCE_S,
        )
    assert finished.returncode == 0, finished.stderr[-2000:]
