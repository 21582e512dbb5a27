"""Training in several processes as if in one: each has a share of every batch.

Whatever a network adds up over a batch, in a loss or a batch norm, is added up over all shares.
So every process gets the whole batch's loss, and the mean of their gradients is its gradient.
"""

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lapdata.domain.errors import RankLostError, UsageError
from lapdata.system import torchrun
from lapdata.system.parallel import core_count, keep_to_cores

_LONGEST_WAIT = timedelta(hours=12)
"""The others wait while the first paints masks or validates. One that ends is missed at once."""

_SHARING: ContextVar[Ranks | None] = ContextVar("sharing", default=None)


class Ranks:
    """The processes of one training. The first leads: it alone decides, writes and reports."""

    def __init__(self, rank: int = 0, count: int = 1) -> None:
        self.rank, self.count, self.leads = rank, count, rank == 0
        self._for_tensors: Any = None

    @classmethod
    def join(cls) -> Ranks:
        """Those that torchrun started, or this one alone."""
        ranks = cls(torchrun.rank(), torchrun.process_count())
        if ranks.count > 1 and not dist.is_initialized():
            keep_to_cores(max(1, core_count() // torchrun.processes_here()))
            with _missing_nobody():
                dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
            atexit.register(dist.destroy_process_group)
        return ranks

    def own(self, device: torch.device) -> torch.device:
        """This process's device of that kind."""
        if self.count == 1 or device.type == "cpu":
            return device
        if str(device) != "cuda":
            raise UsageError("under torchrun, --device is cpu or cuda: each process takes a GPU")
        if (wanted := torchrun.processes_here()) > (gpus := torch.cuda.device_count()):
            raise UsageError(
                f"{wanted} processes need a GPU each, and this machine has {gpus}; lower "
                "--nproc-per-node, or give --device cpu"
            )
        torch.cuda.set_device(torchrun.rank_here())
        return device

    def connect(self, device: torch.device) -> None:
        """All call this before the first step. Messages stay with Gloo."""
        if self.count > 1 and device.type == "cuda":
            self._for_tensors = dist.new_group(backend="nccl")

    def tell(self, message: object) -> None:
        """From the first to all others, which `hear` it."""
        if self.count > 1:
            with _missing_nobody():
                dist.broadcast_object_list([message])

    def hear(self) -> Any:
        message = [None]
        with _missing_nobody():
            dist.broadcast_object_list(message)
        return message[0]

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Around a forward pass that all make together, each on its share."""
        if self.count == 1:
            yield
            return
        earlier = _SHARING.set(self)
        try:
            with _WholeBatchNorms():
                yield
        finally:
            _SHARING.reset(earlier)

    def average_gradients(self, network: nn.Module) -> None:
        if self.count == 1:
            return
        gradients = [p.grad for p in network.parameters() if p.grad is not None]
        means = self.sum(torch.cat([gradient.flatten() for gradient in gradients])) / self.count
        parts = means.split([gradient.numel() for gradient in gradients])  # type: ignore[no-untyped-call]
        for gradient, mean in zip(gradients, parts, strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def sum(self, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        with _missing_nobody():
            dist.all_reduce(total, group=self._for_tensors)
        return total


ALONE = Ranks()


@contextmanager
def _missing_nobody() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Gloo's errors have no class of their own.
        raise RankLostError(
            "another process of this training has ended or cannot be reached; "
            f"`--name` resumes a run from its last checkpoint ({error})"
        ) from error


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        return ranks.sum(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.ranks.sum(gradient), None


def whole_batch(sums: Tensor) -> Tensor:
    """From sums over this process's share to those over the batch. Every loss must pass its sums
    through here, on a path that does not depend on the share's content."""
    ranks = _SHARING.get()
    total: Tensor = sums if ranks is None else _Sum.apply(sums, ranks)
    return total


class _WholeBatchNorms(TorchFunctionMode):
    """Torch's SyncBatchNorm runs only on GPUs, and would drop the activation of timm's norms."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        options = kwargs or {}
        if function is F.batch_norm and options["training"]:
            return _batch_norm(*args, **options)
        return function(*args, **options)


def _batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    axes, each = [0, *range(2, maps.ndim)], (-1, *[1] * (maps.ndim - 2))
    # In doubles, because the mean square less the squared mean cancels.
    variance, mean = (part.double() for part in torch.var_mean(maps.float(), axes, correction=0))
    own = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = whole_batch(own * (maps.numel() // maps.shape[1]))
    mean, variance = (total / count).float(), (squares / count - (total / count) ** 2).float()
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_((variance.detach() * count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    normed: Tensor = (maps - mean.view(each)) * scale.view(each)
    return (normed if bias is None else normed + bias.view(each)).to(maps.dtype)
