import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lapdata.domain.progress import no_progress
from lapdata.models.accurate import AccurateNet
from lapdata.models.accurate_training import EncodeOnceTrainer
from lapdata.models.recipes import Augmentation, load_recipe
from lapdata.models.run_files import WEIGHTS
from lapdata.models.segmenter import network_input
from lapdata.models.training import starting_network
from lapdata.store.cache import erase_cached
from tests.models.drawn import draw_examples, ticking, tiny_card
from tests.workspaces import approved_workspace

CPU = torch.device("cpu")
TINY = """
extends = "accurate"
[network]
backbone = "test_resnet"
backbone_scale = 1
channels = 16
encoder_blocks = 1
pretrained = false
[training]
width = 96
batch = 4
rate = 0.02
mask_stride = 2
"""


def trainer_for(folder, card, examples, stopwatch=None, name="run"):
    network, stopwatch = starting_network(card, None, None), stopwatch or ticking(1e-6)
    trainer = EncodeOnceTrainer(folder / name, card, network, examples, [], CPU, stopwatch)
    trainer.encode(folder, no_progress)
    return trainer


@pytest.fixture
def encodings(monkeypatch):
    """The number of pictures in each call of the encoder."""
    calls, encode = [], AccurateNet.encode
    monkeypatch.setattr(AccurateNet, "encode", lambda n, p: calls.append(len(p)) or encode(n, p))
    return calls


def test_cached_features_are_moved_as_the_picture_is(tmp_path, monkeypatch):
    # With the picture itself as the features, both ways must give the same view.
    monkeypatch.setattr(AccurateNet, "encode", lambda _, pictures: pictures)
    limits = Augmentation(zoom=1.4, shift=0.2, degrees=30, flip=True)
    card = tiny_card("accurate")
    card = card.model_copy(
        update={"recipe": card.recipe.model_copy(update={"augmentation": limits})}
    )
    trainer = trainer_for(tmp_path, card, draw_examples(tmp_path, range(5)))
    trainer._position.step = 3
    [samples] = trainer._samples((96, 64)).for_steps([(3, (96, 64))])
    encoded = trainer._encoded(samples)
    grid = F.affine_grid(encoded.views, encoded.features.shape, align_corners=False)
    moved = F.grid_sample(encoded.features, grid, align_corners=False)
    pictures, masks, _ = map(np.stack, zip(*samples, strict=True))
    errors = (moved - network_input(pictures, CPU)).abs().amax(1).numpy()
    assert np.mean(errors[masks != 255] < 0.5) > 0.98


def test_a_frame_is_encoded_once_for_all_runs_with_the_same_encoder(tmp_path, encodings):
    examples = draw_examples(tmp_path, range(5))
    trainer_for(tmp_path, tiny_card("accurate"), examples).run()
    trainer_for(tmp_path, tiny_card("accurate"), examples, name="again").run()
    assert sum(encodings) == 5
    trainer_for(tmp_path, tiny_card("accurate", seed=1), examples, name="other random weights")
    assert sum(encodings) == 10


def test_an_encoder_that_differs_in_one_layer_shares_no_features(tmp_path, encodings):
    examples, card = draw_examples(tmp_path, range(2)), tiny_card("accurate")
    trainer = trainer_for(tmp_path, card, examples)
    trainer._network.encoder.vit.norm.bias += 1
    trainer.encode(tmp_path, no_progress)
    assert sum(encodings) == 4


def test_a_short_budget_fits_on_the_frames_that_it_can_encode(tmp_path, encodings):
    examples, card = draw_examples(tmp_path, range(20)), tiny_card("accurate", minutes=1)
    left_out = [
        trainer_for(tmp_path, card, examples, lambda: 4.0 * len(encodings), name).run().left_out
        for name in ("first", "second")
    ]
    assert left_out == [12, 4]


def test_a_resumed_run_equals_an_undisturbed_one_even_if_the_cache_is_lost(tmp_path):
    examples, card = draw_examples(tmp_path, range(6)), tiny_card("accurate")
    trainer_for(tmp_path, card, examples, name="whole").run()

    def stop(status):
        if status.epochs == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer_for(tmp_path, card, examples, ticking(100), "cut").run(stop)
    erase_cached(tmp_path, [example.checksum for example in examples])
    seen = []
    trainer_for(tmp_path, card, examples, name="cut").run(seen.append)
    assert [status.epochs for status in seen] == [1.5, 2]
    assert (tmp_path / "cut" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()


def test_a_run_on_cached_features_predicts_from_pictures(tmp_path):
    workspace = approved_workspace(tmp_path)
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "tiny.toml").write_text(TINY)
    result = workspace.train("tiny", epochs=16, device="cpu")
    assert list(workspace.root.glob("cache/accurate-*/*/*.safetensors"))
    assert result.outcome.tuning_scores.mean_dice > 0.8


@pytest.mark.slow
def test_the_shipped_recipe_loads_the_published_weights():
    card = tiny_card().model_copy(update={"recipe": load_recipe("accurate")})
    picture = torch.randn(1, 3, 28, 42, generator=torch.Generator().manual_seed(0))
    first, second = (
        starting_network(card.model_copy(update={"seed": seed}), None, None).encode(picture)
        for seed in (0, 1)
    )
    assert first.shape == (1, 3 * 384, 2, 3)
    assert torch.equal(first, second)
