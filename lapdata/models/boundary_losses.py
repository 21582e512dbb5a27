"""Vivim's losses, which stress the borders between classes.

The rim of an ignored area is no border, and background that may hide a class nobody looked for
is not known to be free of borders.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from lapdata.domain.classes import IGNORE
from lapdata.models import losses
from lapdata.models.ranks import whole_batch
from lapdata.models.segmenter import Truth

_WINDOW = 31
_BORDER_WEIGHT = 5
_EDGE_WEIGHT, _ATTENTION_WEIGHT = 0.3, 0.1
_SURE_EDGE = 0.8


def _one_hot(masks: Tensor, class_count: int) -> Tensor:
    """(batch, classes, height, width). An ignored pixel is 0 in every plane."""
    return (masks[:, None] == torch.arange(class_count, device=masks.device)[:, None, None]).float()


def _window_sums(planes: Tensor) -> Tensor:
    reach = _WINDOW // 2
    for _ in range(2):
        running = F.pad(planes, (reach + 1, reach)).cumsum(-1)
        planes = (running[..., _WINDOW:] - running[..., :-_WINDOW]).mT
    return planes


def pixel_weights(one_hot: Tensor) -> Tensor:
    """(batch, 1, height, width): from 1 inside a region to 6 where all around is another class."""
    sums = _window_sums(one_hot)
    shares = sums / sums.sum(1, keepdim=True).clamp(min=1)
    unlike = (shares - one_hot).abs().amax(1, keepdim=True)
    return (1 + _BORDER_WEIGHT * unlike) * one_hot.sum(1, keepdim=True)


def region_loss(log_probabilities: Tensor, truth: Truth) -> Tensor:
    """Cross-entropy, plus 1 - the foreground classes' mean soft IoU, both by `pixel_weights`."""
    known = losses.marginal(log_probabilities, truth)
    one_hot = _one_hot(truth.masks, known.shape[1])
    weights = pixel_weights(one_hot)
    cross_entropy = losses.weighted_mean(-(known * one_hot).sum(1, keepdim=True), weights)
    predicted, true = known[:, 1:].exp() * weights, one_hot[:, 1:]
    overlap = whole_batch((predicted * true).sum((0, 2, 3)))
    union = whole_batch((predicted + true * weights).sum((0, 2, 3))) - overlap
    return cross_entropy + (1 - (overlap + 1) / (union + 1)).mean()


def edges(masks: Tensor, class_count: int) -> Tensor:
    """(batch, height, width): where any class's Sobel gradient is not 0, and one pixel around."""
    planes = F.pad(_one_hot(masks, class_count), (1, 1, 1, 1), mode="replicate")
    found = torch.zeros_like(masks, dtype=torch.bool)
    for _ in range(2):
        across = planes[..., 2:] - planes[..., :-2]
        gradient = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
        planes, found = planes.mT, (found | (gradient != 0).any(1)).mT
    rim = F.pad(found, (1, 1, 1, 1))
    return found | rim[:, :-2, 1:-1] | rim[:, 2:, 1:-1] | rim[:, 1:-1, :-2] | rim[:, 1:-1, 2:]


def boundary_loss(edge_logits: Tensor, log_probabilities: Tensor, truth: Truth) -> Tensor:
    """The boundary head's balanced cross-entropy, and the classes' where it is sure of an edge.

    `edge_logits` is (batch, height, width).
    """
    masks = truth.masks
    ignored, is_edge = masks == IGNORE, edges(masks, log_probabilities.shape[1])
    clear = F.max_pool2d(ignored.float(), 5, stride=1, padding=2) == 0
    decided = clear & (is_edge | ~losses.open_background(truth))
    edge_share = losses.weighted_mean(is_edge, decided)
    balance = torch.where(is_edge, 1 - edge_share, edge_share)
    errors = F.binary_cross_entropy_with_logits(edge_logits, is_edge.float(), reduction="none")
    known = losses.marginal(log_probabilities, truth)
    cross_entropy = F.nll_loss(known, masks, ignore_index=IGNORE, reduction="none")
    sure = (edge_logits.detach().sigmoid() > _SURE_EDGE) & ~ignored
    edge_loss = losses.weighted_mean(balance * errors, decided)
    return _EDGE_WEIGHT * edge_loss + _ATTENTION_WEIGHT * losses.weighted_mean(cross_entropy, sure)
