import os
import subprocess
import sys

import pytest

from lapdata import LapdataError
from lapdata.system import parallel


def test_a_worker_that_dies_is_an_error_and_the_next_call_has_new_ones(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    with pytest.raises(LapdataError, match="a worker process died"):
        list(parallel.in_processes(os._exit, [1, 1]))
    assert list(parallel.in_processes(abs, [-1, -2, -3])) == [1, 2, 3]


def test_a_worker_keeps_to_one_core(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    assert list(parallel.in_processes(os.getenv, ["OPENBLAS_NUM_THREADS"] * 2)) == ["1", "1"]


def test_a_command_that_loaded_triton_leaves_with_its_own_words_alone():
    pytest.importorskip("triton")
    script = f"import {parallel.__name__} as p; p.tune_own_process(); import triton; exit('bye')"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b"bye\n"
