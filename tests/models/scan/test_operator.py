import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lapdata.models.scan import portable, selective_scan
from lapdata.models.scan.loop import scan_by_loop
from tests.models.scan.cases import (
    assert_like_oracle,
    drawn,
    hard_cases,
    through_autograd,
    through_module,
)

HARD = hard_cases()
both = pytest.mark.parametrize(
    "run",
    [lambda x: through_autograd(selective_scan, x), lambda x: through_module(portable, x)],
    ids=["numba", "portable"],
)


def test_the_oracle_on_two_steps_worked_by_hand():
    u, delta, b, c = torch.tensor([[3.0, 5], [1, 2], [7, 1], [1, 2]])[:, None, :, None]
    a, d = torch.tensor([[0.5]]).log(), torch.tensor([10.0])
    expected = [21 + 30, 2 * (21 / 4 + 10) + 50]
    assert scan_by_loop(u, delta, a, b, c, d).flatten().tolist() == pytest.approx(expected)


@both
@settings(max_examples=20)
@given(st.integers(1, 3), st.integers(1, 100), st.integers(1, 70), st.integers(1, 17))
def test_any_size_matches_the_oracle(run, batch, length, channels, states):
    inputs = drawn(batch, length, channels, states)
    assert_like_oracle(run(inputs), inputs)


@both
@pytest.mark.parametrize("case", HARD)
def test_hard_inputs_match_the_oracle(run, case):
    assert_like_oracle(run(HARD[case]), HARD[case])


@both
def test_rounding_does_not_build_up_under_a_small_constant_delta(run):
    inputs = drawn(1, 2000, 32, 2, deltas=(2e-4, 2e-4))
    assert_like_oracle(run(inputs), inputs)


def test_the_portable_backward_pass_in_several_pieces(monkeypatch):
    monkeypatch.setattr(portable, "RECOMPUTED", 4 * 32 * 5 * 3)
    inputs = drawn()
    assert_like_oracle(through_module(portable, inputs), inputs)


def transposed(tensor):
    return tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor.repeat_interleave(2)[::2]


@both
@pytest.mark.parametrize("channels", [5, 32])
def test_inputs_need_not_be_contiguous(run, channels):
    inputs = [transposed(x) for x in drawn(channels=channels)]
    assert not any(x.is_contiguous() for x in inputs)
    assert_like_oracle(run(inputs), inputs)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_rounds_only_the_results(half):
    u, delta, a, b, c, d = drawn()
    inputs = u.to(half), delta, a, b.to(half), c.to(half), d
    exact = through_autograd(selective_scan, [x.float() for x in inputs])
    with torch.autocast("cpu", half):
        results = through_autograd(selective_scan, inputs)
        assert_like_oracle(through_module(portable, inputs), inputs)
    for result, expected, like in zip(results, exact, (inputs[0], *inputs), strict=True):
        torch.testing.assert_close(result, expected.to(like.dtype), rtol=0, atol=0)


def test_float64_keeps_its_precision():
    inputs = [x.double() for x in drawn()]
    assert_like_oracle(through_autograd(selective_scan, inputs), inputs, 1e-12)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode):
    inputs = [x.requires_grad_() for x in drawn()]
    with mode():
        output = selective_scan(*inputs)
    assert not output.requires_grad
    assert torch.equal(output, selective_scan(*inputs))


@pytest.mark.parametrize("empty", ["batch", "length", "channels", "states"])
def test_nothing_to_scan(empty):
    u, *_, d = inputs = drawn(**{empty: 0})
    output, *gradients = through_autograd(selective_scan, inputs)
    assert torch.equal(output, d * u)
    assert [x.shape for x in gradients] == [x.shape for x in inputs]


@pytest.mark.parametrize(("position", "name"), list(enumerate(["delta", "a", "b", "c", "d"], 1)))
def test_a_wrong_size_is_refused_by_name(position, name):
    inputs = drawn()
    inputs[position] = inputs[position][:1]
    with pytest.raises(ValueError, match=f"^{name} must be"):
        selective_scan(*inputs)


@pytest.mark.slow
def test_torch_accepts_the_registrations():
    u, *others = drawn()
    inputs = [transposed(x).requires_grad_() for x in (u.bfloat16(), *others)]
    torch.library.opcheck(torch.ops.lapdata.selective_scan, inputs)


@pytest.mark.slow
def test_importing_loads_no_compiler():
    code = "import sys, lapdata.models.scan; print({'numba', 'triton'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
