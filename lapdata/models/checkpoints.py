"""The whole state of an unfinished run, in one file so that its parts always agree."""

import torch
from pydantic import BaseModel
from torch import nn

from lapdata.models.segmenter import Size

State = dict[str, torch.Tensor]


class Position(BaseModel):
    """How far a run has got. The last three belong to the plateau schedule."""

    size: Size
    step: int = 0
    done: float = 0
    seconds: float = 0
    lowest_loss: float | None = None
    stale_epochs: int = 0
    rate_cuts: int = 0


def state_of(network: nn.Module, optimiser: torch.optim.Optimizer, position: Position) -> State:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
    as_json = torch.tensor(list(position.model_dump_json().encode()), dtype=torch.uint8)
    return {name: value.cpu() for name, value in tensors.items()} | {"position.json": as_json}


def restore(tensors: State, network: nn.Module, optimiser: torch.optim.Optimizer) -> Position:
    network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in tensors.items():
        if key.startswith("optimiser/"):
            _, index, name = key.split("/")
            parameter = parameters[int(index)]
            # The fused optimiser walks raw memory, so a moment needs its parameter's layout.
            like = torch.empty_like(parameter if value.shape == parameter.shape else value)
            state.setdefault(int(index), {})[name] = like.copy_(value)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return Position.model_validate_json(bytes(tensors["position.json"].tolist()))
