"""Replay a micro-batch's forward and backward pass as one CUDA graph.

Python takes as long to launch a pass's thousand kernels as a fast card takes to run them. A graph
needs one launch, but has fixed shapes. Since updates are all of about one size, one graph serves
nearly all of them: filler sentences, which the loss leaves out, bring a batch up to its shape.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nmt.config.settings import Config
from nmt.data.token_files import Ints, positions_within
from nmt.model.layout import Layout, to_device
from nmt.model.recording import Recorder, Work
from nmt.progress import Reporter
from nmt.registry import plugins_in
from nmt.training.batches import Batch, GlobalBatch, Route
from nmt.training.criteria import FUSED, ModelWithLoss, Sums
from nmt.training.filler import with_filler
from nmt.training.route import TOLERANCES, without_dropout

# The relative errors that another order of sums explains.
_REPLAY_TOLERANCE = 0.02  # In the gradients of the very same kernels.
_LOSS_TOLERANCE = 0.005


def wants_cuda_graph(config: Config, route: Route, processes: int, reporter: Reporter) -> bool:
    """Several processes only get one if they ask, since it keeps DDP from overlapping its work."""
    train = config.train
    obstacles = {
        "it needs a GPU with unpadded attention": route.attention.is_padded,
        f"it needs one of the criteria {', '.join(FUSED)}": train.criterion not in FUSED,
        "it does not work with train.checkpoint_activations": train.checkpoint_activations,
        # It might replace a weight's or a gradient's tensor, while the graph kept the old one.
        "it needs a built-in optimizer": any(
            p.kind == "optimizer" for p in plugins_in(config.optim)
        ),
    }
    obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
    if train.cuda_graph and obstacle:
        reporter.warn(f"Training without train.cuda_graph: {obstacle}.")
    is_wanted = processes == 1 if train.cuda_graph is None else train.cuda_graph
    return is_wanted and not obstacle


class Shape(NamedTuple):
    """Of a batch with its filler."""

    sentences: int
    source_tokens: int
    target_tokens: int

    @classmethod
    def around(cls, usual: Sequence[GlobalBatch], longest: int) -> Self:
        """With room for batches that are somewhat larger or smaller than any of `usual`."""
        sizes = np.array([_size_of(batch) for batch in usual])  # [batches, 3], in our order.
        middle, most, least = np.median(sizes, axis=0), sizes.max(0), sizes.min(0)
        # Later batches may lie half as far again from the middle.
        most_sentences, *most_tokens = most + (most - middle) / 2
        least_sentences, *least_tokens = least - (middle - least) / 2
        # A filler sentence has at most `longest` tokens on a side. There must be enough of them
        # for the smallest batch, and twice that leaves room for the tokens that they add here.
        widest_gap = np.subtract(most_tokens, least_tokens).max()
        sentences = most_sentences + 1 + 2 * widest_gap / longest
        # It also has at least one token on each side.
        tokens = np.add(most_tokens, sentences - max(1, least_sentences))
        return cls(*(int(np.ceil(size)) for size in (sentences, *tokens)))

    def holds(self, batch: GlobalBatch, longest: int) -> bool:
        sentences, *tokens = np.subtract(self, _size_of(batch))
        return all(0 < sentences <= each <= sentences * longest for each in tokens)


def _size_of(batch: GlobalBatch) -> tuple[int, int, int]:
    source, target = batch.lengths
    return len(source), int(source.sum()), int(target.sum())


class RecordedPass:
    """It adds to the parameters' gradients, which must exist and stay where they are."""

    def __init__(
        self, model_with_loss: ModelWithLoss, route: Route, shape: Shape, longest: int
    ) -> None:
        self.model_with_loss, self.route = model_with_loss, route
        self.shape, self.longest = shape, longest
        self.device = model_with_loss.model.device
        # For each side the ids, positions and offsets, and then the number of real target tokens.
        # They lie end to end, so that one copy fills them.
        self._sizes = [n for tokens in shape[1:] for n in (tokens, tokens, shape.sentences + 1)]
        self._inputs = torch.zeros(sum(self._sizes) + 1, dtype=torch.int32, device=self.device)
        self._scale = torch.zeros((), device=self.device)
        self._sums: Sums = {}
        self._replay: Work | None = None

    def holds(self, batch: GlobalBatch) -> bool:
        return self.shape.holds(batch, self.longest)

    def record(self) -> None:
        """Until then, each pass launches its kernels one by one."""
        self._replay = Recorder(self.device)(self._pass)

    def __call__(self, batch: GlobalBatch, scale: Tensor) -> Sums:
        """As `ModelWithLoss`, with the backward pass."""
        sides = zip((batch.pairs.source, batch.pairs.target), self.shape[1:], strict=True)
        filled = [self._filled(*side.gather(batch.numbers), tokens) for side, tokens in sides]
        values = np.concatenate([*filled[0], *filled[1], [batch.target_tokens]], dtype=np.int32)
        self._inputs.copy_(to_device(values, self.device))
        self._scale.copy_(scale)
        (self._replay or self._pass)()
        return {name: value.clone() for name, value in self._sums.items()}

    def _filled(self, ids: Ints, lengths: Ints, tokens: int) -> list[Ints]:
        """One side's ids, positions and offsets."""
        ids, lengths = with_filler(ids, lengths, self.shape.sentences, tokens)
        return [ids, positions_within(lengths), np.append(0, lengths.cumsum())]

    def _pass(self) -> None:
        *parts, real_tokens = self._inputs.split([*self._sizes, 1])
        source, target = _unpadded(*parts[:3]), _unpadded(*parts[3:])
        batch = Batch(*source, *target).along(self.route)
        is_real = torch.arange(len(batch.target), device=self.device) < real_tokens
        loss, self._sums = self.model_with_loss(batch, self._scale, 0, is_real)
        loss.backward()


def _unpadded(ids: Tensor, positions: Tensor, offsets: Tensor) -> tuple[Tensor, Layout]:
    # Unpadded attention reads no mask, but a layout takes its number of sentences from that.
    no_mask = offsets.new_zeros((len(offsets) - 1, 1, 1, 0), dtype=torch.bool)
    # Each part is copied, since kernels expect their inputs to start at an aligned address.
    return ids.long(), Layout(positions.long(), None, no_mask, offsets.clone())


def record_pass(
    model_with_loss: ModelWithLoss,
    route: Route,
    gradients: Tensor,
    usual: Sequence[GlobalBatch],
    longest: int,
) -> RecordedPass:
    """For micro-batches like `usual`. `gradients` holds those of all parameters.

    It raises a `RuntimeError` unless filler leaves a pass as it is, and the replay does too.
    """
    if not usual:
        raise RuntimeError("this process has no share of the first updates.")
    recorded = RecordedPass(model_with_loss, route, Shape.around(usual, longest), longest)
    if not (examples := [batch for batch in usual if recorded.holds(batch)]):
        raise RuntimeError("its micro-batches differ too much in size.")
    scale = torch.full((), 0.01, device=gradients.device)  # Within the range of fp16.

    def run(batch: GlobalBatch) -> Tensor:
        gradients.zero_()
        with torch.random.fork_rng([gradients.device] if gradients.is_cuda else []):
            recorded(batch, scale)
        return gradients

    # Dropout's masks depend on the shapes, so filler is checked without it.
    with without_dropout(model_with_loss.model):
        gradients.zero_()
        loss, plain_sums = model_with_loss(examples[0].on(gradients.device).along(route), scale, 0)
        loss.backward()
        del loss  # Its graph belongs to this stream, and must be gone before the recording.
        plain = gradients.clone()
        gradients.zero_()
        filled_sums = recorded(examples[0], scale)
    _compare("loss", filled_sums["loss"], plain_sums["loss"], _LOSS_TOLERANCE)
    _compare("gradient", gradients, plain, TOLERANCES[model_with_loss.dtype])
    del plain, plain_sums

    expected = run(examples[0]).clone()
    run(examples[-1])  # So that the graph is not tested on the inputs that it was recorded with.
    torch.cuda.empty_cache()  # A graph cannot use the memory that PyTorch keeps for reuse.
    recorded.record()
    _compare("gradient", run(examples[0]), expected, _REPLAY_TOLERANCE)
    return recorded


def _compare(name: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    error = float(torch.dist(found, expected) / expected.norm())
    if not error < tolerance:
        raise RuntimeError(f"its {name} differs from the plain pass's by {error:.2%}.")
