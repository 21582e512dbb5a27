import numpy as np
import pytest

from lapdata.domain.errors import InputError, UsageError
from lapdata.models.encoder import CHANNELS, ENCODER, Encoder, FeatureCache
from lapdata.models.patch_head import GRID, LabelledPatches, fit_head
from lapdata.models.predictor import Predictor
from lapdata.models.quick_training import source_of
from lapdata.store.cache import erase_cached
from lapdata.workflows.learning.examples import approved_examples
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401
from tests.workspaces import approved_workspace, drawn_still

with_stand_in = pytest.mark.usefixtures("stand_in_encoder")


def val_dice(workspace, run, class_id):
    """Through the whole network, as every other command runs it."""
    predictor = Predictor.load(workspace.root / "runs" / run)
    stills = [drawn_still(f"c_{number}.png") for number in range(2)]
    guess = np.stack([predictor.predict(picture).mask() for picture, _ in stills]) == class_id
    truth = np.stack([mask for _, mask in stills]) == class_id
    return 2 * (guess & truth).sum() / (guess.sum() + truth.sum())


def test_retraining_encodes_nothing_and_repeats_exactly(tmp_path, stand_in_encoder):  # noqa: F811
    workspace = approved_workspace(tmp_path)
    first, second = workspace.train("quick"), workspace.train("quick")
    assert len(stand_in_encoder) == 6
    weights = [(run.folder / "model.safetensors").read_bytes() for run in (first, second)]
    assert weights[0] == weights[1]
    dice = first.outcome.tuning_scores.dice[workspace.classes().name_of(1)]
    assert dice > 0.85 and val_dice(workspace, first.run, 1) == pytest.approx(dice, abs=0.01)
    with pytest.raises(UsageError, match="--start-from"):
        workspace.train("quick", start_from=first.run)


@with_stand_in
def test_merged_classes_are_one(tmp_path):
    workspace = approved_workspace(tmp_path)
    result = workspace.train("quick", merge=["1,2"])
    (dice,) = result.outcome.tuning_scores.dice.values()
    assert dice > 0.85 and val_dice(workspace, result.run, 2) == 0


def test_a_class_that_nobody_looked_for_is_not_taught_as_absent():
    mask = np.zeros(GRID[::-1], np.uint8)
    mask[:6] = 1
    looks = np.random.default_rng(0).standard_normal((2, CHANNELS), np.float32)

    def found(looked_for):
        drawn = LabelledPatches.of(lambda: looks[mask], mask, frozenset({1}), 2)
        undrawn = LabelledPatches.of(lambda: looks[mask], 0 * mask, frozenset(looked_for), 2)
        head = fit_head([drawn] + [undrawn] * 19)
        return head.probabilities(looks[mask]).argmax(0)

    assert (found(()) == mask).all()
    assert not found({1}).any()


def test_the_cache_mends_itself_and_can_be_erased(tmp_path, stand_in_encoder):  # noqa: F811
    workspace = approved_workspace(tmp_path)
    sources = [source_of(example) for example in approved_examples(workspace, ["train"])]
    cache = FeatureCache(workspace.root, None)
    cache.fill(sources)
    assert cache.embeddings(sources).shape == (4, CHANNELS)
    exact = next(Encoder.load(None).encode_each([sources[0].picture()]))
    own = list(workspace.root.glob(f"cache/*/*/{sources[0].checksum}.*"))
    for file in own:
        file.write_bytes(b"")
    np.testing.assert_allclose(cache.get(sources[0]).patches, exact.patches, atol=0.005)
    erase_cached(workspace.root, [sources[0].checksum])
    assert len(own) == 2 and not any(file.exists() for file in own)
    assert all(map(cache.has, sources[1:]))


def test_weights_that_cannot_be_had_are_an_error(tmp_path):
    with pytest.raises(InputError, match="is missing"):
        Encoder.load(tmp_path)
    (tmp_path / ENCODER).mkdir(parents=True)
    (tmp_path / ENCODER / "model.safetensors").write_bytes(b"a web page")
    with pytest.raises(InputError, match="does not hold the weights"):
        Encoder.load(tmp_path)


@pytest.mark.slow
def test_the_real_encoder_equals_its_publishers():
    import torch
    from transformers import Dinov2Model

    from lapdata.models.segmenter import network_input

    picture, _ = drawn_still("any", (518, 518))
    ours = next(Encoder.load(None, "cpu").encode_each([picture], (518, 518)))
    with torch.no_grad():
        pixels = network_input(picture[None], torch.device("cpu"))
        theirs = Dinov2Model.from_pretrained(ENCODER)(pixels).last_hidden_state[0].numpy()
    np.testing.assert_allclose(ours.embedding, theirs[0], atol=0.01)
    np.testing.assert_allclose(ours.patches.reshape(-1, CHANNELS), theirs[1:], atol=0.01)


@pytest.mark.slow
def test_with_the_real_weights_it_is_an_ordinary_run(tmp_path):
    workspace = approved_workspace(tmp_path)
    result = workspace.train("quick")
    dice = result.outcome.tuning_scores.dice[workspace.classes().name_of(1)]
    assert dice > 0.85 and val_dice(workspace, result.run, 1) == pytest.approx(dice, abs=0.01)
    assert len(workspace.predict(tmp_path / "data/images/d_0.png", tmp_path / "out").masks) == 1
    assert workspace.evaluate().run == result.run
