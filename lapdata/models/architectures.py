"""The networks that a recipe can name."""

from lapdata.models.accurate import AccurateNet
from lapdata.models.amay_net import AmayNet
from lapdata.models.quick import QuickNet
from lapdata.models.segmenter import NetworkOptions, Segmenter

ARCHITECTURES: dict[str, type[Segmenter]] = {
    "amay-net": AmayNet,
    "quick": QuickNet,
    "accurate": AccurateNet,
}


def build_network(options: NetworkOptions, class_count: int) -> Segmenter:
    """A network with random weights. Nothing is downloaded."""
    return ARCHITECTURES[options.architecture](options, class_count)
