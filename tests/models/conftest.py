import pytest
import torch

from tests.models.drawn import one_thread  # noqa: F401


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
