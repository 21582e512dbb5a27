import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from lapdata.models import onnx_export, onnx_runtime
from lapdata.models.architectures import ARCHITECTURES
from lapdata.models.onnx_rewrites import speed_up
from lapdata.models.onnx_runtime import CONVERTED, open_session
from lapdata.models.predictor import Predictor
from lapdata.models.recipes import load_recipe
from lapdata.models.run_files import RunCard
from lapdata.models.training import starting_network
from tests.models.drawn import TINY_NETWORKS, draw_examples, draw_frame, fit, tiny_card

MANY = 100_000
PICTURES = [draw_frame(seed, 150, 100)[0] for seed in range(4)]
# A network that sees clips has no ONNX form, and attention-unet holds every layer of unet.
EXPORTED = [
    name
    for name in ARCHITECTURES
    if name != "unet" and tiny_card(name).recipe.network.clip_frames == 1
]


def one_node_model(operator, shape, weights=(), **attributes):
    constants = [numpy_helper.from_array(value, f"w{i}") for i, value in enumerate(weights)]
    node = helper.make_node(operator, ["x", *(c.name for c in constants)], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "one", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def rewritten(model, x):
    speed_up(model)
    operators = {node.op_type for node in model.graph.node}
    return open_session(model.SerializeToString(), 1).run(None, {"x": x})[0], operators


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(8, 27), st.integers(8, 27), st.sampled_from([64, 136]), st.booleans())
def test_a_rewritten_convolution_equals_torchs(height, width, channels, with_bias):
    random = np.random.default_rng(0)
    x = random.normal(size=(1, channels, height, width)).astype(np.float32)
    shapes = [(72, channels, 3, 3), (72,)][: 1 + with_bias]
    weights = [random.normal(0, 0.03, shape).astype(np.float32) for shape in shapes]
    y, operators = rewritten(one_node_model("Conv", x.shape, weights, pads=[1] * 4), x)
    assert "Conv" not in operators
    expected = torch.conv2d(*map(torch.from_numpy, (x, *weights)), padding=1)
    np.testing.assert_allclose(y, expected, atol=2e-4)


@pytest.mark.parametrize(
    "unusual", [{"strides": [2, 2]}, {"dilations": [2, 2]}, {"group": 2}, {"pads": [0] * 4}]
)
def test_other_convolutions_are_left_alone(unusual):
    x = np.ones((1, 128, 16, 16), np.float32)
    kernels = np.ones((128, 128 // unusual.get("group", 1), 3, 3), np.float32)
    model = one_node_model("Conv", x.shape, [kernels], **{"pads": [1] * 4} | unusual)
    assert rewritten(model, x)[1] == {"Conv"}


def test_the_rewritten_log_softmax_takes_large_values():
    x = np.random.default_rng(0).normal(0, 300, (1, 5, 4, 6)).astype(np.float32)
    y, operators = rewritten(one_node_model("LogSoftmax", x.shape, axis=1), x)
    assert "LogSoftmax" not in operators
    np.testing.assert_allclose(y, torch.from_numpy(x).log_softmax(1), atol=1e-4)


def trained(folder, architecture="amay-net", **card):
    card = tiny_card(architecture, training={"epochs": 8}, **card)
    fit(folder / "run", card, draw_examples(folder, range(4)))
    return folder / "run"


def probabilities(predictor):
    return np.stack([p.probabilities() for _, p in predictor.predict_each(enumerate(PICTURES))])


def constant_model(value):
    """Stands in for an export, which takes seconds: `value` for each class at every pixel."""
    fill = numpy_helper.from_array(np.full((3, 64, 96), value, np.float32))
    node = helper.make_node("Constant", [], ["probabilities"], value=fill)
    picture = helper.make_tensor_value_info("picture", TensorProto.UINT8, [64, 96, 3])
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [3, 64, 96])
    graph = helper.make_graph([node], "constant", [picture], [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()


@pytest.mark.parametrize("value", [1 / 3, np.nan])
def test_a_model_that_disagrees_is_refused_once_and_torch_is_used(tmp_path, monkeypatch, value):
    run, exports = trained(tmp_path), []
    monkeypatch.setattr(
        onnx_export, "cpu_model", lambda *given: exports.append(given) or constant_model(value)
    )
    expected = probabilities(Predictor.load(run, "cpu"))
    assert not exports, "a handful of pictures pays for no export"
    for _ in range(2):
        predictor = Predictor.load(run, "cpu", MANY)
        assert np.array_equal(probabilities(predictor), expected)
        assert predictor.runtime == "torch"
    assert len(exports) == 1
    [reason] = (run / CONVERTED).iterdir()
    assert "disagrees with torch" in reason.read_text()


def test_a_stream_of_unknown_length_is_converted_once_it_is_long(tmp_path, monkeypatch):
    run = trained(tmp_path)
    monkeypatch.setattr(onnx_export, "cpu_model", lambda *_: constant_model(0))
    monkeypatch.setattr(onnx_runtime, "WORTH_CONVERTING", 6 * 96 * 64)
    predictor = Predictor.load(run, "cpu")
    probabilities(predictor)
    assert not (run / CONVERTED).exists()
    probabilities(predictor)
    assert (run / CONVERTED).exists()


def test_the_runtime_is_told_not_to_report_its_use(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    open_session(constant_model(0), 1)
    assert onnx_runtime.os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.slow
def test_a_converted_run_is_kept_shared_and_made_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "_TIMING_NOISE", np.inf)
    run = trained(tmp_path, merged=[[1, 2]])
    expected = probabilities(Predictor.load(run, "cpu"))

    def check(frames, runtime):
        predictor = Predictor.load(run, "cpu", frames)
        np.testing.assert_allclose(probabilities(predictor), expected, atol=1e-4)
        assert predictor.runtime == runtime

    check(MANY, "ONNX Runtime")
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.delattr("lapdata.models.predictor.build_network")  # A kept model needs no network.
        list(pool.map(check, [1, 1], ["ONNX Runtime"] * 2))
    [model] = (run / CONVERTED).iterdir()
    model.write_bytes(model.read_bytes()[:1000])
    check(1, "torch")
    check(MANY, "ONNX Runtime")

    model.unlink()
    monkeypatch.setattr(onnx_runtime, "_TIMING_NOISE", 0)
    check(MANY, "torch")
    assert "slower" in model.with_suffix(".txt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("architecture", EXPORTED)
def test_every_architecture_exports_for_pictures_of_any_size(architecture, tmp_path):
    card = {"classes": ["background", "肝", "box", "x"], "merged": [[2, 3]]}
    if architecture in TINY_NETWORKS:
        predictor = Predictor.load(trained(tmp_path, architecture, **card), "cpu")
    else:
        shipped = RunCard(recipe_name=architecture, recipe=load_recipe(architecture), **card)
        network = starting_network(shipped, None, None)
        predictor = Predictor(network, (96, 64), shipped.merge, torch.device("cpu"))
    model = predictor.as_onnx()
    onnx.checker.check_model(model)
    assert not any(word in model for word in (bytes(tmp_path), b"lapdata", b"site-packages"))
    session = open_session(model, 1)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == {"0": "background", "1": "肝", "2": "box+x"}
    for size in (96, 64), (301, 203), (50, 31):
        picture = cv2.resize(PICTURES[0], size)
        [theirs] = session.run(None, {"picture": picture})
        np.testing.assert_allclose(theirs, predictor.predict(picture).probabilities(), atol=0.01)
