"""SAM 2.1 tiny: a frame's embedding, which takes seconds, and a mask from clicks on it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import Sam2Config, Sam2Model

from lapdata.domain.arrays import Picture
from lapdata.domain.clicks import Click
from lapdata.domain.errors import InputError
from lapdata.geometry.bitmaps import Region
from lapdata.models.backbones import pretrained_file
from lapdata.models.devices import choose_device
from lapdata.models.run_files import read_tensors
from lapdata.models.segmenter import network_input
from lapdata.store.cache import Entry
from lapdata.store.recorded import checksum_of
from lapdata.system.parallel import core_count

SAM = "facebook/sam2.1-hiera-tiny"
_SIDE = 1024
_LEVELS = ("fine", "middle", "coarse")
_MOST_OF_FRAME = 0.5
_SMOOTHING = 1.5  # Pixels of the model's mask, which has 256 on a side.


class ClickModel:
    """Loads from the hub or the folder `weights`. An InputError says if they cannot be had.

    `name` tells one set of weights, and so its embeddings, from another.
    """

    def __init__(self, weights: Path | None) -> None:
        file = pretrained_file(SAM, weights)
        published = read_tensors(file)
        network = Sam2Model(Sam2Config())  # Its defaults are the tiny model's.
        try:
            # The file also holds the video tracker.
            network.load_state_dict({name: published[name] for name in network.state_dict()})
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{file}: does not hold the weights of {SAM}") from error
        self.name = f"{SAM.partition('/')[2]}-{checksum_of(file)[:8]}"
        self._device = choose_device(None)
        self._network = torch.nn.Module.to(network, self._device).train(False)

    @torch.inference_mode()
    def embed(self, picture: Picture) -> Entry:
        """8 MB. It leaves a core to the server and the sync."""
        torch.set_num_threads(max(1, min(torch.get_num_threads(), core_count() - 1)))
        shrinking = picture.shape[0] > _SIDE
        method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
        square = np.asarray(cv2.resize(picture, (_SIDE, _SIDE), interpolation=method), np.uint8)
        levels = self._network.get_image_embeddings(network_input(square[None], self._device))
        halved = (level.half().contiguous().cpu().numpy() for level in levels)
        return dict(zip(_LEVELS, halved, strict=True))

    @torch.inference_mode()
    def region(
        self, embedding: Entry, clicks: Sequence[Click], size: int, width: int, height: int
    ) -> Region:
        """The first click's region in one of its `SIZES`, corrected by the other clicks."""
        levels = [torch.from_numpy(embedding[name]).to(self._device).float() for name in _LEVELS]
        offers, scores = self._decode(levels, clicks[:1], None)
        # On tissue, the model is often surest of "everything but the instruments".
        scores = scores - ((offers > 0).float().mean((1, 2)) > _MOST_OF_FRAME).float()
        logits = offers[scores.argsort(descending=True)[size]]
        if len(clicks) > 1:
            [logits], _ = self._decode(levels, clicks, logits[None, None])
        smooth = cv2.GaussianBlur(logits.cpu().numpy(), (0, 0), _SMOOTHING)
        return np.asarray(cv2.resize(smooth, (width, height)) > 0)

    def _decode(
        self, levels: list[Tensor], clicks: Sequence[Click], earlier: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        places = torch.tensor([[[(click.x, click.y) for click in clicks]]]) * _SIDE / 100
        inside = torch.tensor([[[int(click.inside) for click in clicks]]])
        output = self._network(
            image_embeddings=levels,
            input_points=places.to(self._device),
            input_labels=inside.to(self._device),
            input_masks=earlier,
            multimask_output=earlier is None,
        )
        return output.pred_masks[0, 0], output.iou_scores[0, 0]
