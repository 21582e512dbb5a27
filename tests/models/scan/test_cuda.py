import os
import subprocess
import sys

import pytest
import torch

from lapdata.models.scan import choice, portable, selective_scan
from tests.models.scan.cases import assert_like_oracle, drawn, hard_cases, through_autograd

cuda = pytest.importorskip("lapdata.models.scan.cuda", reason="torch brings Triton on Linux only")

CASES = hard_cases(channels=40, states=16) | {
    "Vivim's sizes": drawn(2, 5120, 128, 16),
    "odd sizes": drawn(3, 2077, 33, 5),
}


def on_gpu(test):
    absent = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
    return pytest.mark.gpu(absent(test))


@pytest.fixture
def without_gpu(pytestconfig, tmp_path):
    return lambda way: subprocess.check_output(
        [sys.executable, "-m", "tests.models.scan.without_gpu", way],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)},
        text=True,
    ).splitlines()


@pytest.mark.slow
def test_the_interpreted_kernels_match_the_oracle(without_gpu):
    assert without_gpu("interpret")[3:] == list(hard_cases())


@pytest.mark.slow
def test_the_kernels_compile_for_sm_90(without_gpu):
    forward, backward = (["summarise", "carry", last] for last in ("forward", "backward"))
    assert without_gpu("compile") == forward + backward


def no_compiler(*inputs):
    raise RuntimeError("Failed to find C compiler")


def wrong_gradients(*inputs):
    return [gradient * 1.01 for gradient in portable.backward(*inputs)]


def test_triton_is_used_only_if_a_trial_is_right(monkeypatch):
    trial, device = choice.triton_if_sound.__wrapped__, torch.device("cpu")
    monkeypatch.setattr(cuda, "forward", portable.forward)
    monkeypatch.setattr(cuda, "backward", portable.backward)
    assert trial(device) is cuda
    for backward, cause in ((no_compiler, "C compiler"), (wrong_gradients, "not close")):
        monkeypatch.setattr(cuda, "backward", backward)
        with pytest.warns(RuntimeWarning, match=f"plain PyTorch.*{cause}"):
            assert trial(device) is portable


@on_gpu
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_matches_the_oracle(case):
    inputs = [x.cuda() for x in CASES[case]]
    assert choice.implementation(inputs[0]) is cuda
    assert_like_oracle(through_autograd(selective_scan, inputs), inputs)


@on_gpu
def test_a_gpu_under_autocast():
    u, delta, a, b, c, d = (x.cuda() for x in drawn(2, 500, 64, 16))
    inputs = u.bfloat16().mT.contiguous().mT, delta, a, b.bfloat16(), c.bfloat16(), d
    with torch.autocast("cuda", torch.bfloat16):
        results = through_autograd(selective_scan, inputs)
    assert_like_oracle(results, inputs, 2**-8)


@on_gpu
def test_a_gpu_past_two_billion_values():
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    u, delta, a, b, c, d = (x.cuda().half() for x in drawn(1, 4096, 128, 2))
    copies = 2**31 // u.numel() + 1
    us, deltas, bs, cs = (x.expand(copies, -1, -1) for x in (u, delta, b, c))
    last = selective_scan(us, deltas, a, bs, cs, d)[-1:]
    torch.testing.assert_close(last, selective_scan(u, delta, a, b, c, d))
