"""The pixels that LabelMe itself paints."""

import json
import subprocess

import numpy as np

from tests.environments import python_with, skip_without_libraries

# A file that LabelMe refuses to open still has shapes that its rasteriser can paint.
LABELME_MASKS = """
import json, sys
import numpy as np
from labelme import LabelFile, utils

for number, job in enumerate(json.load(sys.stdin)):
    shapes = job["shapes"] if "shapes" in job else LabelFile(job["file"]).shapes
    np.save(f"{number}.npy", utils.shapes_to_label(job["size"], shapes, job["ids"])[0])
"""


def labelme_python():
    """A LabelMe that is still a library. It does not load with a later osam."""
    return python_with("labelme==6.3.1", "osam==0.8.1")


def assert_labelme_agrees(folder, jobs, masks):
    jobs = [job | {"size": mask.shape} for job, mask in zip(jobs, masks, strict=True)]
    command = [labelme_python(), "-c", LABELME_MASKS]
    skip_without_libraries(command[0], "PyQt5.QtWidgets")
    subprocess.run(command, input=json.dumps(jobs), text=True, cwd=folder, check=True)
    for number, mask in enumerate(masks):
        assert np.array_equal(np.load(folder / f"{number}.npy"), mask), jobs[number]
