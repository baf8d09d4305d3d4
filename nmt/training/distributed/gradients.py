"""Store the gradients, and sum them over the processes during the backward pass.

PyTorch's DDP does the same for passes that Python launches. It cannot take part in a pass that is
replayed as a CUDA graph, and it keeps a second copy of the gradients while micro-batches add up.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nmt.training.loss_terms import PREFIX

# A bucket is summed while the next one's gradients are computed. Small buckets waste the network.
_MOST_BUCKETS = 8
_FEWEST_ELEMENTS = 1 << 22


class Gradients:
    """This class holds one process's gradients, which PyTorch allocates afresh in each update."""

    def __init__(self, model: nn.Module) -> None:
        self.parameters = [each for each in model.parameters() if each.requires_grad]
        self.sent = 0  # This many buckets of this update are on their way to the other processes.

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def tensors(self) -> list[Tensor]:
        """Return all gradients, with zeros for a parameter that no micro-batch used."""
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [each.grad for each in self.parameters if each.grad is not None]

    @contextlib.contextmanager
    def watched(self, when_ready: Callable[[int], None]) -> Iterator[None]:
        """During a backward pass, call `when_ready(n)` once the first n buckets are complete."""
        yield

    def send(self, buckets: int) -> None:
        """Start to sum the first `buckets` buckets over the processes."""

    def finish(self) -> None:
        """Sum whatever is left, and make the device wait for all sums."""


class FlatGradients(Gradients):
    """The gradients share one fixed buffer, which a CUDA graph and an all-reduce both need."""

    def __init__(self, model: nn.Module, is_shared: bool) -> None:
        super().__init__(model)
        self._ordered = _in_order_of_completion(model)
        sizes = [each.numel() for each in self._ordered]
        self.whole = self.parameters[0].new_zeros(sum(sizes))
        parts = zip(self.whole.split(sizes), self._ordered, strict=True)
        self._views = [part.view_as(parameter) for part, parameter in parts]
        self._bucket_of, bucket_sizes = [], [0]
        for size in sizes:
            if bucket_sizes[-1] >= max(_FEWEST_ELEMENTS, len(self.whole) / _MOST_BUCKETS):
                bucket_sizes.append(0)
            self._bucket_of.append(len(bucket_sizes) - 1)
            bucket_sizes[-1] += size
        self._buckets = self.whole.split(bucket_sizes) if is_shared else ()
        self._pending: list[dist.Work] = []
        self.clear()

    def clear(self) -> None:
        self.whole.zero_()
        self.sent = 0
        for parameter, view in zip(self._ordered, self._views, strict=True):
            if parameter.grad is not view:  # A plug-in optimizer may have replaced it.
                parameter.grad = view

    @contextlib.contextmanager
    def watched(self, when_ready: Callable[[int], None]) -> Iterator[None]:
        """Report each complete bucket but the last, whose sum has no work left to overlap with."""
        missing, complete = [self._bucket_of.count(n) for n in range(len(self._buckets))], 0

        def arrived(bucket: int, _parameter: Tensor) -> None:
            nonlocal complete
            missing[bucket] -= 1
            # All processes must send the buckets in one order, whichever is complete first.
            before, complete = complete, next((n for n, m in enumerate(missing) if m), len(missing))
            if before < complete < len(missing):
                when_ready(complete)

        with contextlib.ExitStack() as hooks:
            for parameter, bucket in zip(self._ordered, self._bucket_of, strict=True):
                if len(missing) > 1:
                    hook = functools.partial(arrived, bucket)
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))
            yield

    def send(self, buckets: int) -> None:
        for bucket in self._buckets[self.sent : buckets]:
            self._pending.append(dist.all_reduce(bucket, async_op=True))
            self.sent += 1

    def finish(self) -> None:
        self.send(len(self._buckets))
        while self._pending:
            self._pending.pop(0).wait()


def _in_order_of_completion(model: nn.Module) -> list[nn.Parameter]:
    """Sort parameters as their gradients come: decoder, then source projections and encoder.

    Those of the loss terms go last, since a CUDA graph does not see their gradients come.
    """

    def stage(name: str) -> int:
        if name.startswith(f"{PREFIX}."):
            return 2
        is_of_source = ".cross_attention.key_value." in name
        return 0 if name.startswith("decoder.") and not is_of_source else 1

    named = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
    named.reverse()
    return [each for _, each in sorted(named, key=lambda pair: stage(pair[0]))]
