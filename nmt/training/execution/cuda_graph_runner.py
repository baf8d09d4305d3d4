"""Replay a micro-batch's forward and backward pass as one CUDA graph.

Python takes as long to launch a pass's thousand kernels as a fast card takes to run them. A graph
needs one launch, but has fixed shapes. Since updates are all of about one size, one graph serves
nearly all of them: filler sentences, which the loss leaves out, bring a batch up to its shape.

With several processes, the graph is cut wherever a bucket of gradients is complete. The sum of each
bucket starts between two parts, and runs beside the next.

With `train.loss_terms`, the graph is also cut after the forward pass. Python launches the terms
there, on the real rows alone, and leaves their gradients where the backward pass reads them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints, positions_within
from nmt.model.layout import Layout, to_device
from nmt.model.output import Output
from nmt.runtime.cuda_graphs import Recorder, Work
from nmt.training.batches import Batch, GlobalBatch
from nmt.training.execution.bucket_padding import with_filler
from nmt.training.execution.runners import LossOf, Runner
from nmt.training.loss_terms import Sums, with_terms

_TOKEN_STEP = 16  # Matrix products in fp8 need a multiple of this many tokens.


class Shape(NamedTuple):
    """A shape holds the sizes of a batch, its filler included."""

    sentences: int
    source_tokens: int
    target_tokens: int

    @classmethod
    def around(cls, usual: Sequence[GlobalBatch], longest: int) -> Self:
        """Return a shape that also fits batches somewhat larger or smaller than any of `usual`."""
        sizes = np.array([_size_of(batch) for batch in usual])  # [batches, fields of Shape]
        middle, most, least = np.median(sizes, axis=0), sizes.max(0), sizes.min(0)
        # Later batches may lie half as far again from the middle.
        most_sentences, *most_tokens = most + (most - middle) / 2
        least_sentences, *least_tokens = least - (middle - least) / 2
        # A filler sentence has at most `longest` tokens on a side. There must be enough of them
        # for the smallest batch, and twice that leaves room for the tokens that they add here.
        widest_gap = np.subtract(most_tokens, least_tokens).max() + _TOKEN_STEP
        sentences = most_sentences + 1 + 2 * widest_gap / longest
        # A filler sentence also has at least one token on each side.
        tokens = np.add(most_tokens, sentences - max(1, least_sentences))
        rounded = (_TOKEN_STEP * math.ceil(each / _TOKEN_STEP) for each in tokens)
        return cls(math.ceil(sentences), *rounded)

    def holds(self, batch: GlobalBatch, longest: int) -> bool:
        sentences, *tokens = np.subtract(self, _size_of(batch))
        return all(0 < sentences <= each <= sentences * longest for each in tokens)


def _size_of(batch: GlobalBatch) -> tuple[int, int, int]:
    source, target = batch.lengths
    return len(source), int(source.sum()), int(target.sum())


class GraphRunner(Runner):
    """This runner replays a CUDA graph, and runs a micro-batch eagerly if it does not fit."""

    def __init__(
        self, plain: Runner, in_graph: LossOf, usual: Sequence[GlobalBatch], longest: int
    ) -> None:
        """The gradients of `plain` must stay in place. Updates will be like those of `usual`."""
        super().__init__(**vars(plain))
        self.in_graph, self.longest = in_graph, longest
        # A graph has one shape, so every update is cut into at least this many micro-batches.
        self._parts = max(len(plain.micro_batches(batch)) for batch in usual)
        if not (parts := [part for batch in usual for part in self.micro_batches(batch)]):
            raise RuntimeError("this process has no share of the first updates.")
        self.shape = shape = Shape.around(parts, longest)
        self.examples = [part for part in parts if shape.holds(part, longest)]
        if not self.examples:
            raise RuntimeError("its micro-batches differ too much in size.")
        # The inputs are each side's ids, positions and offsets, and then the number of real target
        # tokens. They share one buffer, so that one copy fills them.
        self._sizes = [n for tokens in shape[1:] for n in (tokens, tokens, shape.sentences + 1)]
        device = self.distributed.device
        self._inputs = torch.zeros(sum(self._sizes) + 1, dtype=torch.int32, device=device)
        self._scale = torch.zeros((), device=device)
        is_weighted = usual[0].pairs.weights is not None
        self._weights = torch.zeros(shape.target_tokens, device=device) if is_weighted else None
        self._sums: Sums = {}
        # The terms read both stacks' states from the first list, and fill the second.
        self._states: list[Tensor] = []
        self._d_states: list[Tensor] = []
        # This lists each part of the graph, with the number of buckets that are complete after it.
        self._graphs: list[tuple[Work, int]] = []

    def record(self) -> None:
        """Capture the CUDA graph. Before this call, each pass launches its kernels one by one."""
        complete: list[int] = []

        def work(cut: Work) -> None:
            def when_ready(buckets: int) -> None:
                complete.append(buckets)
                cut()

            complete.clear()
            # The thread that began a capture must also end it, so it runs the backward pass.
            with (
                self.gradients.watched(when_ready),
                torch.autograd.set_multithreading_enabled(False),
            ):
                self._pass(for_terms=lambda: when_ready(0))

        parts = Recorder(self.distributed.device).in_parts(work)
        self._graphs = list(zip(parts, [*complete, 0], strict=True))

    def micro_batches(self, batch: GlobalBatch, fewest: int = 1) -> list[GlobalBatch]:
        return super().micro_batches(batch, max(fewest, self._parts))

    def run_pass(self, part: GlobalBatch, scale: Tensor, step: int, is_last: bool = False) -> Sums:
        if not self.shape.holds(part, self.longest):
            return super().run_pass(part, scale, step, is_last)
        sides = zip(part.gather(), self.shape[1:], strict=True)
        filled = [self._filled(*side, tokens) for side, tokens in sides]
        values = np.concatenate([*filled[0], *filled[1], [part.target_tokens]], dtype=np.int32)
        self._inputs.copy_(to_device(values, self.distributed.device))
        self._scale.copy_(scale)
        weights = part.token_weights(self.shape.target_tokens)
        if weights is not None and self._weights is not None:
            self._weights.copy_(to_device(weights, self.distributed.device))
        sums: Sums = {}

        def run_terms() -> None:
            sums.update(self._run_terms(part))

        if not self._graphs:
            self._pass(run_terms)
        for number, (replay, buckets) in enumerate(self._graphs):
            replay()
            if number == 0 and self._states:
                run_terms()
            if is_last:
                self.gradients.send(buckets)
        return {name: value.clone() for name, value in (self._sums | sums).items()}

    def smaller(self, max_tokens: int) -> Runner:
        """Free the graph, which is too large for the new limit, and return an eager runner."""
        self._graphs, self._sums, self._states, self._d_states = [], {}, [], []
        same = self.loss_of, self.route, self.gradients, self.distributed
        return Runner(*same, max_tokens, terms=self.terms)

    def _filled(self, ids: Ints, lengths: Ints, tokens: int) -> list[Ints]:
        """Return one side's ids, positions and offsets, with filler up to the graph's shape."""
        ids, lengths = with_filler(ids, lengths, self.shape.sentences, tokens)
        return [ids, positions_within(lengths), np.append(0, lengths.cumsum())]

    def _pass(self, for_terms: Work) -> None:
        """Run forward and backward. If there are terms, call `for_terms` in between."""
        *parts, real_tokens = self._inputs.split([*self._sizes, 1])
        source, target = _unpadded(*parts[:3]), _unpadded(*parts[3:])
        batch = Batch(*source, *target, weights=self._weights).along(self.route)
        is_real = torch.arange(len(batch.target), device=batch.target.device) < real_tokens
        loss, self._sums, output = self.in_graph(batch, self._scale, 0, is_real)
        if not output:
            loss.backward()
            return
        states = [output.encoder_states.float(), output.decoder_states.float()]
        self._states = [each.detach() for each in states]
        # A pass runs before any is captured, so these lie outside the graph's memory.
        self._d_states = self._d_states or [torch.zeros_like(each) for each in self._states]
        for_terms()
        roots = zip([loss, *states], [torch.ones_like(loss), *self._d_states], strict=True)
        # `train.freeze` may leave a stack, or the whole model, without a gradient.
        if trained := {root: gradient for root, gradient in roots if root.requires_grad}:
            torch.autograd.backward(list(trained), list(trained.values()))

    def _run_terms(self, part: GlobalBatch) -> Sums:
        """Run the terms forward and backward, and return the pass's sums with theirs."""
        encoded, decoded = leaves = [each.detach().requires_grad_() for each in self._states]
        for leaf, gradient in zip(leaves, self._d_states, strict=True):
            leaf.grad = gradient.zero_()
        terms = self.terms(Output(encoded, decoded, {}), part.on(self.distributed.device))
        loss, sums = with_terms(torch.zeros_like(self._scale), self._sums, terms, self._scale)
        if loss.requires_grad:
            loss.backward()
        return sums


def _unpadded(ids: Tensor, positions: Tensor, offsets: Tensor) -> tuple[Tensor, Layout]:
    # Unpadded attention reads no mask, but a layout takes its number of sentences from that.
    no_mask = offsets.new_zeros((len(offsets) - 1, 1, 1, 0), dtype=torch.bool)
    # Each part is copied, since kernels expect their inputs to start at an aligned address.
    return ids.long(), Layout(positions.long(), None, no_mask, offsets.clone())
