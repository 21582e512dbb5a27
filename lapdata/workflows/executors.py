"""From `--ray` to an executor."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from lapdata.domain.errors import UsageError
from lapdata.system.executor import LOCAL, Executor
from lapdata.system.extras import install_command


def open_executor(
    ray: str | None,
    *,
    files: Sequence[Path] = (),
    workspace: Path | None = None,
    networks: bool = False,
    device: str | None = None,
) -> AbstractContextManager[Executor]:
    """This machine, or the cluster at the address `ray`, whose nodes must all see the `files` and
    the `workspace`. Work that runs `networks` gets the GPUs, unless `device` is "cpu"."""
    if ray is None:
        return nullcontext(LOCAL)
    package = find_spec("ray")
    if package is None or package.origin is None:  # Without an origin it is only a folder.
        raise UsageError(f"--ray needs Ray: {install_command('ray')}")
    from lapdata.integrations.ray_cluster import cluster

    return cluster(ray, files, workspace, networks, device)
