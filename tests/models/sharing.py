"""For each of two processes: one step of every network, shared and alone, and then some
commands. They are one program, since loading torch is most of its time."""

import json
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import torch
from torch import nn

from lapdata.cli.main import main
from lapdata.models import accurate
from lapdata.models.ranks import ALONE, Ranks
from lapdata.models.samples import Samples, as_batch
from lapdata.models.training import starting_network
from tests.models.drawn import TINY_NETWORKS, draw_frame, tiny_card, write_example

SIZE = (64, 64)


def step(network, card, examples, ranks):
    network = deepcopy(network).train()
    for module in network.modules():  # Each process drops other values.
        if isinstance(module, nn.Dropout | nn.Dropout2d):
            module.eval()
    samples = next(
        Samples(examples, card.merge, card.recipe, SIZE, 0).for_steps([(0, SIZE)], ranks)
    )
    batch = as_batch(samples, card.merge, 3, torch.device("cpu"), network.clip_frames)
    with ranks.sharing():
        loss, _ = network.loss(*batch)
    loss.backward()
    ranks.average_gradients(network)
    gradients = [p.grad for p in network.parameters() if p.grad is not None]
    kinds = {"loss": [loss], "gradient": gradients, "statistics": [loss, *network.buffers()]}
    return {kind: torch.cat([v.flatten() for v in values]) for kind, values in kinds.items()}


def differences(folder):
    """The batch of three is shared unevenly, and only one frame has an unknown class."""
    ranks, accurate._DROPOUT = Ranks.join(), 0
    (folder := folder / str(ranks.rank)).mkdir()
    examples = [write_example(folder, n, *draw_frame(n), (1, 2)[: n + 1]) for n in range(3)]
    for name in TINY_NETWORKS:
        card = tiny_card(name, training={"batch": 3})
        network = starting_network(card, None, None)
        shared = step(network, card, examples, ranks)
        if ranks.leads:
            for kind, alone in step(network, card, examples, ALONE).items():
                yield f"{name} {kind}", ((shared[kind] - alone).norm() / alone.norm()).item()


if __name__ == "__main__":
    if found := dict(differences(Path(sys.argv[1]))):
        print(json.dumps(found), flush=True)
    for command in sys.argv[2:]:
        sys.argv = ["lapdata", *command.split()]
        with suppress(SystemExit):
            main()
