"""An encoder that needs no download and no time: a patch's features follow from its colour."""

import pytest
import torch
from torch.nn import functional as F

from lapdata.models.encoder import CHANNELS, PATCH, Encoder


def put_in_place(monkeypatch):
    """Gives a list with one entry for each picture encoded."""
    random = torch.Generator().manual_seed(0)
    colours = torch.randn(3, CHANNELS, generator=random)
    layout = torch.randn(3 * 6 * 8, CHANNELS, generator=random)
    encoded = []

    def build(self):
        torch.nn.Module.__init__(self)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def forward(self, pictures):
        encoded.extend([None] * len(pictures))
        means = F.avg_pool2d(pictures, PATCH).permute(0, 2, 3, 1)
        patches = torch.sin(means @ colours.to(pictures))
        coarse = F.adaptive_avg_pool2d(pictures - pictures.mean((2, 3), keepdim=True), (6, 8))
        return patches, coarse.flatten(1) @ layout.to(pictures)

    monkeypatch.setattr(Encoder, "__init__", build)
    monkeypatch.setattr(Encoder, "forward", forward)
    monkeypatch.setattr(Encoder, "load_pretrained", lambda self, weights: None)
    return encoded


@pytest.fixture
def stand_in_encoder(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield put_in_place(monkeypatch)
    torch.set_num_threads(threads)
