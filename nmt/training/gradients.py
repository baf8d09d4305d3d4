"""Compute one update's gradient, over micro-batches and processes, within the memory there is."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nmt.config import Config
from nmt.devices import is_out_of_memory
from nmt.errors import NmtError
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.training.batches import Batch, Selection, derive_seed
from nmt.training.cluster import Cluster
from nmt.training.loss import output_loss
from nmt.training.varlen import Unpadded, stock_kernel, try_variable_length

# A CPU is no faster with more tokens at once, while attention pads more and memory grows.
_MICRO_BATCH = {"cpu": 1024, "cuda": 4096}


class Objective(nn.Module):
    """The model and its loss as one forward pass, which is what DDP has to wrap."""

    def __init__(
        self, model: Transformer, smoothing: float, dtype: torch.dtype, unpadded: bool = False
    ) -> None:
        super().__init__()
        self.unpadded = unpadded
        self.model, self.smoothing, self.dtype = model, smoothing, dtype

    def forward(self, batch: Batch, scale: Tensor) -> tuple[Tensor, Tensor]:
        model, source, target = self.model, batch.source_layout, batch.target_layout
        if self.unpadded:
            source, target = Unpadded.like(source), Unpadded.like(target)
        with torch.autocast(model.device.type, self.dtype, enabled=self.dtype != torch.float32):
            states = model(batch.source, source, batch.target, target)
            return output_loss(
                states, model.output_weight, model.output_bias, batch.target, self.smoothing, scale
            )


class GradientComputer:
    def __init__(
        self,
        model: Transformer,
        config: Config,
        dtype: torch.dtype,
        cluster: Cluster,
        reporter: Reporter,
    ) -> None:
        self.config, self.cluster, self.reporter = config, cluster, reporter
        self.max_tokens = config.train.max_tokens or _MICRO_BATCH[cluster.device.type]
        self.parameters = list(model.parameters())
        wanted = config.train.unpadded_attention and not config.train.compile
        kernel = stock_kernel() if wanted and cluster.device.type == "cuda" else None
        unpadded = kernel is not None and try_variable_length(model, kernel, dtype)
        if kernel:
            reporter.note(f"Attention is {'variable-length' if unpadded else 'padded'}.")
        self.objective = Objective(model, config.train.label_smoothing, dtype, unpadded)
        self.ddp = None
        if cluster.size > 1:
            # The only buffers are constant tables. The option was renamed in PyTorch 2.13.
            known = inspect.signature(DistributedDataParallel).parameters
            option = next(o for o in ("forward_sync_buffers", "broadcast_buffers") if o in known)
            options: dict[str, Any] = {option: False, "gradient_as_bucket_view": True}
            self.ddp = DistributedDataParallel(self.objective, **options)
        self._zero = torch.zeros((), device=cluster.device)

    def warm_up(self, widest: int) -> None:
        """Find a micro-batch size that fits, by trying the worst batch that could come."""
        device = self.cluster.device
        while True:
            # A micro-batch is part of an update, so it never gets much larger than one.
            rows = max(1, min(self.max_tokens, 2 * self.config.train.tokens_per_update) // widest)
            with self._shrinking_if_out_of_memory(rows * widest, rows):
                self._clear()
                for parameter in self.parameters:  # As when an earlier micro-batch left them.
                    parameter.grad = torch.zeros_like(parameter)
                worst = Batch.blank(rows, widest, device)
                self.objective(worst, self._zero)[0].backward()
                break
        self.max_tokens = -self.cluster.any(-self.max_tokens)[0]
        if self.ddp:
            # DDP regroups its buckets after its first pass, which changes the order of its sums.
            # With that pass out of the way, a resumed run rounds like an unbroken one.
            self._accumulate([], self._zero, step=0)

    def compute(self, update: Selection, step: int, loss_scale: Tensor) -> Tensor:
        """Leave `loss_scale` times the gradient of the update's mean loss in each `.grad`.

        Returns this process's sums of [loss, NLL].
        """
        # DDP divides by the number of processes.
        scale = loss_scale * (self.cluster.size / update.target_tokens)
        while True:
            batches = update.share(self.cluster, self.max_tokens)
            size = max((_padded_size(batch) for batch in batches), default=0)
            rows = max((len(batch.source_layout.mask) for batch in batches), default=0)
            with self._shrinking_if_out_of_memory(size, rows, alone=self.ddp is None):
                return self._accumulate(batches, scale, step)

    def _accumulate(self, batches: list[Batch], scale: Tensor, step: int) -> Tensor:
        self._clear()
        if not batches:  # Every process must join the reduction, even with nothing to add.
            filler = Batch.blank(2, 2, self.cluster.device)
            self._backward(filler, self._zero, reduce=True)
        sums = torch.zeros(2, device=self.cluster.device)
        for index, batch in enumerate(batches):
            _seed(
                derive_seed(self.config.seed, step, self.cluster.rank, index), self.cluster.device
            )
            sums += self._backward(batch, scale, reduce=index == len(batches) - 1)
        return sums

    def _backward(self, batch: Batch, scale: Tensor, reduce: bool) -> Tensor:
        with self.ddp.no_sync() if self.ddp and not reduce else contextlib.nullcontext():
            loss, sums = (self.ddp or self.objective)(batch, scale)
            loss.backward()
        return sums

    def _clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @contextlib.contextmanager
    def _shrinking_if_out_of_memory(
        self, size: int, rows: int, alone: bool = True
    ) -> Iterator[None]:
        """Swallow the error and halve `max_tokens`, where trying again can work."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if rows <= 1:
                raise NmtError(
                    f"Out of memory on a single pair of {size} tokens. Start a run with a smaller "
                    "model or a lower train.max_length, or free the device."
                ) from None
            if not alone:  # The others may be half-way through a reduction, past calling back.
                raise NmtError(
                    f"Rank {self.cluster.rank} ran out of memory. Continue from the last "
                    f"checkpoint with --max-tokens {size // 2}; the updates stay the same."
                ) from None
            self.max_tokens = max(1, size // 2)
            self.reporter.warn(
                f"Out of memory: micro-batches shrink to {self.max_tokens:,} tokens. "
                "The updates stay the same."
            )


def _padded_size(batch: Batch) -> int:
    return max(batch.source_layout.mask.numel(), batch.target_layout.mask.numel())


def _seed(seed: int, device: torch.device) -> None:
    # Not `torch.manual_seed`, which also visits every other kind of device.
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
