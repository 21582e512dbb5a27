"""Which hub repositories each command and recipe needs."""

from pathlib import Path

from lapdata.models.backbones import timm_repository
from lapdata.models.clicks import SAM
from lapdata.models.encoder import ENCODER
from lapdata.models.recipes import load_recipe
from lapdata.models.segmenter import NetworkOptions
from lapdata.system.assets import tomls_in

_ON_THE_ENCODER = ("quick", "accurate", "vivit")


def repositories_by_use(workspace: Path | None) -> dict[str, list[str]]:
    """For the commands that need weights, and for the shipped recipes and a workspace's own."""
    uses = {command: [ENCODER] for command in ("screen", "select", "propagate", "check")}
    uses["assist"] = [SAM]
    for name in sorted(tomls_in("models", workspace)):
        uses.setdefault(name, []).extend(repositories_of(load_recipe(name, workspace).network))
    return uses


def repositories_of(network: NetworkOptions) -> list[str]:
    if not network.pretrained:
        return []
    keys = network.model_dump()
    repositories = [ENCODER] * (network.architecture in _ON_THE_ENCODER)
    if "backbone" in keys:
        repositories.append(keys.get("repository") or timm_repository(keys["backbone"]))
    return repositories
