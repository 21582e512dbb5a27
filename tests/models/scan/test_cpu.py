import multiprocessing
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest
import torch

from lapdata.models.scan import cpu, cpu_kernels, selective_scan
from tests.models.scan.cases import assert_like_oracle, drawn, through_autograd


@pytest.fixture
def threads(monkeypatch):
    """Sets how many threads the scan believes torch to have, however small its input."""
    monkeypatch.setattr(cpu, "WORTH_A_THREAD", 1)
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)


def test_the_decay_is_exp_over_the_whole_range():
    exponents = torch.cat([-torch.logspace(-9, 38, 2000), torch.linspace(-90, 0, 2000)])
    u, b, c = torch.zeros(1, 2, len(exponents)), torch.ones(1, 2, 1), torch.ones(1, 2, 1)
    u[:, 0] = 1
    decays = selective_scan(u, torch.ones_like(u), exponents[:, None], b, c, u[0, 1])[0, 1]
    exact = exponents.double().exp()
    assert ((decays - exact).abs() <= exact * (4e-7 - 1e-7 * exponents) + 2e-38).all()


def test_a_fading_state_reaches_zero():
    u, delta, a, b, c, d = drawn(1, 2000, 1, 1, deltas=(0.1, 0.1))
    u[:, 1:] = 0
    assert not selective_scan(u, delta, -torch.ones_like(a), b, c, d)[:, -100:].any()


@pytest.mark.parametrize(("count", "batch"), [(1, 2), (2, 1), (2, 3), (3, 2), (16, 2)])
def test_it_uses_torchs_number_of_threads_and_leaves_none(threads, monkeypatch, count, batch):
    threads(count)
    inputs, before = drawn(batch, channels=90), threading.active_count()
    together, seen, kernel = threading.Barrier(min(count, 3 * batch)), set(), cpu_kernels.forward

    def watched(*arguments):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait(30)
        kernel(*arguments)

    monkeypatch.setattr(cpu_kernels, "forward", watched)
    assert_like_oracle(through_autograd(selective_scan, inputs), inputs)
    assert len(seen) == together.parties
    assert threading.active_count() == before


def test_callers_in_several_threads_get_the_same_bits(threads):
    threads(2)
    cases = [drawn(1, 500, 64, 16, seed=seed) for seed in range(8)]
    alone = [through_autograd(selective_scan, case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda case: through_autograd(selective_scan, case), cases))
    torch.testing.assert_close(together, alone, rtol=0, atol=0)


def scanned():
    return selective_scan(*drawn(channels=64)).numpy()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_runs_after_a_fork(threads):
    threads(2)
    expected = scanned()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(scanned).get(60), expected)


@pytest.mark.slow
def test_the_cache_of_an_installation_that_cannot_be_written(tmp_path, monkeypatch):
    # A file in a folder's place stops root too.
    for name in ("cpu_kernels.py", "lanes.py"):
        shutil.copy(Path(cpu.__file__).with_name(name), tmp_path)
    (blocked := tmp_path / "__pycache__").touch()
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def loads_from_cache(home):
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        spec = spec_from_file_location("installed_kernels", tmp_path / "cpu_kernels.py")
        monkeypatch.setitem(sys.modules, spec.name, kernels := module_from_spec(spec))
        spec.loader.exec_module(kernels)
        monkeypatch.setattr(cpu, "cpu_kernels", kernels)
        assert np.array_equal(scanned(), expected)
        return bool(kernels.forward.stats.cache_hits)

    expected = scanned()
    assert not loads_from_cache(tmp_path / "home")
    assert loads_from_cache(tmp_path / "home")
    assert not loads_from_cache(blocked)
    (tmp_path / "lanes.py").write_text("# another release")
    assert not loads_from_cache(tmp_path / "home")
