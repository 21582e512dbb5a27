"""Joining a Ray cluster that is running, and checking that its nodes can do our work."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.integrations.ray_pool import Place, Pool

Node = dict[str, Any]
"""As `ray.nodes` gives it."""

_ADDRESS = re.compile(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", re.ASCII)
_HTTP2_GREETING, _HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"
"""Ray speaks gRPC, so the type of the first frame that it answers with is known."""
_CONNECTING_S = 5
_SURVEY_S = 120
_MOST_FILES_COMPARED = 2000
_CORES_FOR_A_NETWORK = 4
"""A worker holds torch and a model, which is too much memory to spend on every core."""


@contextmanager
def cluster(
    address: str, files: Sequence[Path], workspace: Path | None, networks: bool, device: str | None
) -> Iterator[Pool]:
    """Workers on every node that has the `device`, or on all nodes."""
    if device not in (None, "cpu", "cuda"):
        raise UsageError("with --ray, --device is cpu or cuda: Ray hands out the GPUs")
    with _joined(address):
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        places = [place for node in nodes for place in places_on(node, networks, device)]
        if not places:
            lacking = "a GPU and a CPU" if device == "cuda" else "a CPU"
            raise UsageError(f"no node of the Ray cluster at {address} has {lacking}")
        folder = None if all(file.is_absolute() for file in files) else Path.cwd()
        compared = files[:: len(files) // _MOST_FILES_COMPARED + 1]
        _check(places, [*filter(None, [folder]), *map(Path.absolute, compared)], workspace)
        with Pool(places, folder) as pool:
            yield pool


def places_on(node: Node, networks: bool, device: str | None) -> list[Place]:
    """A worker to each GPU, with its share of the CPUs. Without a network, one to each CPU."""
    cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    gpus = min(gpus, cores) if networks and device != "cpu" else 0
    if not cores or (device == "cuda" and not gpus):
        return []
    count = gpus or (max(1, cores // _CORES_FOR_A_NETWORK) if networks else cores)
    return [Place(node["NodeID"], node["NodeName"], cores // count, min(gpus, 1))] * count


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """It never starts Ray, and leaves a caller's own connection open."""
    if ray.is_initialized():
        if address != "auto":
            raise UsageError('this program has joined a Ray cluster already; give ray="auto"')
        yield
        return
    if address != "auto":
        _knock(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray prints the news of a lost worker on stdout, which may be for JSON alone.
    with redirect_stdout(sys.stderr), ExitStack() as leaving:
        leaving.callback(ray.shutdown)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, RayError) as error:
            raise UsageError(
                f"cannot join the Ray cluster at {address}, of which this machine must be a node: "
                f"{error.__cause__ or error}"
            ) from error
        yield


def _knock(address: str) -> None:
    """Ray itself would keep trying for minutes, at a closed port or another program's."""
    if not (parts := _ADDRESS.fullmatch(address)) or not 1024 <= int(parts[2]) < 2**16:
        raise UsageError(f'--ray "{address}": give the head node as HOST:PORT, or auto')
    try:
        with socket.create_connection((parts[1], int(parts[2])), _CONNECTING_S) as head:
            if "RAY_USE_TLS" not in os.environ:
                head.sendall(_HTTP2_GREETING)
                if head.recv(len(_HTTP2_GREETING))[3:4] != _HTTP2_SETTINGS:
                    raise OSError("another program does; the port is that of `ray start --port`")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"no Ray cluster answers at {address}: {error}") from error


def _check(places: Sequence[Place], paths: Sequence[Path], workspace: Path | None) -> None:
    with ExitStack() as stack:
        shown = {str(path): path for path in paths}
        if workspace is not None:
            # A new file, since a node's own copy of the workspace would have all the others.
            (locks := workspace / ".locks").mkdir(exist_ok=True)
            shown = {stack.enter_context(NamedTemporaryFile(dir=locks)).name: workspace} | shown
        survey = _survey(list(shown))
        our_code, our_stamps = survey()
        remote: Any = ray.remote(survey)
        asked = [
            (host, remote.options(num_cpus=0, scheduling_strategy=there).remote())
            for node, host in {place.node_id: place.host for place in places}.items()
            for there in [NodeAffinitySchedulingStrategy(node, soft=False)]
        ]
        for host, answer in asked:
            try:
                code, stamps = ray.get(answer, timeout=_SURVEY_S)
            except RayError as error:
                raise LapdataError(f"the Ray node {host} does not answer: {error}") from error
            if code != our_code:
                raise UsageError(
                    f"the Ray node {host} has {'another version of' if code else 'no'} lapdata; "
                    "install this one on every node, in the environment that starts Ray"
                )
            for path, ours, theirs in zip(shown.values(), our_stamps, stamps, strict=True):
                if ours and ours != theirs:
                    raise UsageError(
                        f"the Ray node {host} does not see {path} as this machine does; it must "
                        "be on shared storage, at the same path on every node, for the same user"
                    )


def _survey(paths: list[str]) -> Callable[[], tuple[str | None, list[object]]]:
    """Ray sends an inner function whole, so this one runs with any lapdata, or none."""

    def survey() -> tuple[str | None, list[object]]:
        from hashlib import sha256
        from importlib.util import find_spec

        def stamp(path: Path) -> object:
            if not os.access(path, os.R_OK):
                return None
            return path.is_dir() or (path.stat().st_size, int(path.stat().st_mtime))

        # The sources, since two checkouts have one version number.
        package, code = find_spec("lapdata"), None
        if package and package.origin:
            folder = Path(package.origin).parent
            in_wheel = folder / "_bundled"
            sources = [
                file for file in sorted(folder.rglob("*.py")) if in_wheel not in file.parents
            ]
            # Of the shipped data, workers read only the screen's function.
            sources += (in_wheel if in_wheel.is_dir() else folder.parent).glob("qc/*.json")
            code = sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
        return code, [stamp(Path(path)) for path in paths]

    return survey
