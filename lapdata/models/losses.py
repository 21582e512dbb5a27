"""Parts of segmentation losses. Ignored pixels count in none of them."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.models.ranks import whole_batch
from lapdata.models.segmenter import Truth

_NEVER = -1e4
"""A log probability that stands for minus infinity, and keeps gradients finite."""


def open_background(truth: Truth) -> Tensor:
    """(batch, height, width): background that may hide a class nobody looked for."""
    return (truth.masks == BACKGROUND) & truth.unknown.any(1)[:, None, None]


def marginal(log_probabilities: Tensor, truth: Truth) -> Tensor:
    """On background pixels, add the probability of each unknown class to the background's."""
    if not truth.unknown.any():
        return log_probabilities
    hidden = truth.unknown[:, :, None, None] & (truth.masks == BACKGROUND)[:, None]
    unknown = log_probabilities.masked_fill(~hidden, _NEVER).logsumexp(1, keepdim=True)
    background = torch.logaddexp(log_probabilities[:, :1], unknown)
    return torch.cat([background, log_probabilities.masked_fill(hidden, _NEVER)[:, 1:]], 1)


def class_pixels(masks: Tensor, class_count: int) -> Tensor:
    return whole_batch(masks.flatten().bincount(minlength=IGNORE + 1)[:class_count])


def class_weights(pixels: Tensor, power: float) -> Tensor:
    """(median count / count) ** power, within [0.1, 10]. A class without pixels gets 1."""
    seen = pixels > 0
    counts = pixels.float()
    if not seen.any():
        return torch.ones_like(counts)
    weights = (counts[seen].quantile(0.5) / counts).pow(power).clamp(0.1, 10)
    return weights.where(seen, 1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """0 where nothing has weight."""
    return whole_batch((values * weights).sum()) / whole_batch(weights.sum()).clamp(min=1e-12)


def _of_true_class(log_probabilities: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which pixels count, their classes (0 where ignored) and those classes' log probabilities."""
    counted = masks != IGNORE
    labels = masks * counted
    return counted, labels, log_probabilities.gather(1, labels[:, None])[:, 0]


def focal_loss(log_probabilities: Tensor, masks: Tensor, weights: Tensor, focus: int) -> Tensor:
    """Cross-entropy that weighs classes, and plays down easy pixels by (1 - p) ** focus."""
    counted, labels, true = _of_true_class(log_probabilities, masks)
    return weighted_mean((1 - true.exp()) ** focus * -true, weights[labels] * counted)


def iou_loss(log_probabilities: Tensor, masks: Tensor) -> Tensor:
    """1 - the mean soft IoU of the classes that the batch holds."""
    counted, labels, true = _of_true_class(log_probabilities, masks)
    predicted = whole_batch((log_probabilities.exp() * counted[:, None]).sum((0, 2, 3)))
    hits = (true.exp() * counted).flatten()
    overlap = whole_batch(torch.zeros_like(predicted).index_add(0, labels.flatten(), hits))
    pixels = class_pixels(masks, len(predicted))
    return weighted_mean(1 - (overlap + 1) / (predicted + pixels - overlap + 1), pixels > 0)


def box_distances(mask: Mask) -> NDArray[np.float32]:
    """(4, height, width): from each foreground pixel's centre to the left, top, right and bottom
    of the box around its region, as shares of the width or height. 0 elsewhere."""
    height, width = mask.shape
    distances = np.zeros((4, height, width), np.float32)
    for class_id in set(np.unique(mask).tolist()) - {BACKGROUND, IGNORE}:
        inside = mask == class_id
        _, regions, boxes, _ = cv2.connectedComponentsWithStats(inside.view(np.uint8))
        rows, columns = np.nonzero(inside)
        left, top, box_width, box_height = boxes[regions[rows, columns], :4].T
        x, y = columns + 0.5 - left, rows + 0.5 - top
        distances[:, rows, columns] = (
            x / width,
            y / height,
            (box_width - x) / width,
            (box_height - y) / height,
        )
    return distances


def box_loss(boxes: Tensor, masks: Tensor) -> Tensor:
    """Squared error of (batch, 4, height, width) distances, summed, over foreground pixels."""
    small = torch.nn.functional.interpolate(
        masks[:, None].float(), boxes.shape[-2:], mode="nearest-exact"
    )[:, 0]
    targets = np.stack([box_distances(mask) for mask in small.byte().cpu().numpy()])
    errors = (boxes - torch.from_numpy(targets).to(boxes.device)).square().sum(1)
    return weighted_mean(errors, (small != BACKGROUND) & (small != IGNORE))
