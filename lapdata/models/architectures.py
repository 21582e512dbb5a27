"""The networks that a recipe can name."""

from lapdata.models.accurate import AccurateNet
from lapdata.models.amay_net import AmayNet
from lapdata.models.baselines import AttentionUNet, DeepLabV3Plus, Fpn, UNet
from lapdata.models.convlstm_unet import ConvLstmUNet
from lapdata.models.quick import QuickNet
from lapdata.models.segmenter import NetworkOptions, Segmenter
from lapdata.models.vivim import Vivim
from lapdata.models.vivit import Vivit

ARCHITECTURES: dict[str, type[Segmenter]] = {
    "amay-net": AmayNet,
    "quick": QuickNet,
    "accurate": AccurateNet,
    "unet": UNet,
    "attention-unet": AttentionUNet,
    "deeplabv3plus": DeepLabV3Plus,
    "fpn": Fpn,
    "vivim": Vivim,
    "convlstm-unet": ConvLstmUNet,
    "vivit": Vivit,
}


def build_network(options: NetworkOptions, class_count: int) -> Segmenter:
    """A network with random weights. Nothing is downloaded."""
    return ARCHITECTURES[options.architecture](options, class_count)
