"""Make the runner for a plan: its route, a size of micro-batch that fits, and its checks.

Every process makes the same runners in the same order. What fails in one fails in all of them.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from nmt.config.settings import Config
from nmt.data.shards import length_limit
from nmt.errors import NmtError
from nmt.kernels.cuda import require_triton
from nmt.model.attention_backends import FusedAttention, VariableLengthAttention
from nmt.model.layout import call_layer, project_each
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.registry import plugins_in
from nmt.runtime.out_of_memory import explaining_out_of_memory, with_shrinking
from nmt.runtime.precision import DTYPES
from nmt.training.batches import Batch, GlobalBatch, Route
from nmt.training.criteria import FUSED, ModelWithLoss, Pass
from nmt.training.distributed.context import DistributedContext
from nmt.training.distributed.gradients import FlatGradients, Gradients
from nmt.training.execution import checks
from nmt.training.execution.cpu_modules import CpuAttention, on_cpu_kernels
from nmt.training.execution.cuda_graph_runner import GraphRunner
from nmt.training.execution.plan import (
    ATTENTION_KERNELS,
    NUMBA,
    PADDED,
    Plan,
    compiled_layers,
    compiled_whole,
    in_fp8,
    project_at_once,
    recomputed,
)
from nmt.training.execution.runners import LossOf, Runner
from nmt.training.loss_terms import LossTerms

Result = TypeVar("Result")

# A CPU is no faster with more tokens at once, while memory grows.
_CPU_MICRO_BATCH_TOKENS = 1024
_NARROW = 128  # Up to this d_model, operators are so short that twice the tokens are faster.
# On a GPU, the trial before step 1 is this much larger than any later batch, since the allocator
# cannot use all free memory once batches of many sizes have fragmented it.
_GPU_HEADROOM = 1.15
_NOISE_OF_LOWER_PRECISION = 0.25
_PAIRS_IN_A_CHECK = 8  # A CPU checks only a few pairs, since a micro-batch would delay the start.


def takes_filler(config: Config) -> bool:
    """Tell whether batches may get filler sentences. A plug-in layer might count their tokens."""
    return config.train.criterion in FUSED and not plugins_in(config.model)


def shrunk_to_fit(
    attempt: Callable[[int], Result], size: int, longest: int, config: Config, factor: float = 0.5
) -> tuple[Result, int]:
    """Call `attempt` with the size of a micro-batch, which shrinks until it fits into memory."""
    remedy = "" if config.train.checkpoint_activations else "`train.checkpoint_activations`, "
    with explaining_out_of_memory(
        f"Out of memory on a single pair of {longest} tokens. Start a run with {remedy}a "
        "smaller model or a lower train.max_length, or free the device."
    ):
        return with_shrinking(attempt, size, longest, factor)


def describe_shrinking(size: int) -> str:
    return f"Out of memory: micro-batches shrink to {size:,} tokens. Updates stay the same."


class RunnerFactory:
    def __init__(
        self,
        model: Transformer,
        terms: LossTerms,
        config: Config,
        precision: str,
        distributed: DistributedContext,
        reporter: Reporter,
    ) -> None:
        self.model, self.terms, self.config = model, terms, config
        self._with_terms = terms.beside(model)
        self.distributed, self.reporter = distributed, reporter
        self.dtype, self.device, train = DTYPES[precision], distributed.device, config.train
        for key in ("fp8", "half_residuals"):
            if getattr(train, key) and precision != "bf16":
                raise NmtError(f"train.{key} needs `train.precision=bf16`, and not {precision}.")
        self.exact = ModelWithLoss(model, train, self.dtype)
        self.trained = in_fp8(self.exact) if train.fp8 else self.exact
        self._shared = (
            FlatGradients(self._with_terms, is_shared=True) if distributed.hosts else None
        )
        on_a_cpu = _CPU_MICRO_BATCH_TOKENS * (2 if config.model.d_model <= _NARROW else 1)
        self._first_size = train.max_tokens or on_a_cpu
        self._sizes: dict[bool, int] = {}  # This maps `is_padded` to the tokens that fit.

    @functools.cached_property
    def _on_cpu_kernels(self) -> ModelWithLoss:
        return on_cpu_kernels(self.exact)

    def unchecked(self, plan: Plan) -> Runner:
        """Make the runner that launches `plan` from Python, without compilation or any trial."""
        train, attention = self.config.train, FusedAttention()
        if plan.attention == NUMBA:
            attention = CpuAttention(length_limit(self.config))
        elif plan.attention != PADDED:
            kernel = ATTENTION_KERNELS[plan.attention]()
            attention = VariableLengthAttention(length_limit(self.config), kernel)
        route = Route(
            attention,
            recomputed() if train.checkpoint_activations else call_layer,
            project_at_once if plan.one_source_product else project_each,
            self.dtype if train.half_residuals else None,
        )
        Gradients(self._with_terms).clear()  # This frees those of an earlier runner.
        gradients: Gradients = self._shared or Gradients(self._with_terms)
        if plan.cuda_graph and not self._shared:
            gradients = FlatGradients(self._with_terms, is_shared=False)
        trained = self._on_cpu_kernels if plan.cpu_kernels else self.trained
        loss_of = functools.partial(trained, with_triton=plan.triton_loss)
        is_half_on_cpu = self.device.type == "cpu" and self.dtype != torch.float32
        pads = is_half_on_cpu and takes_filler(self.config) and not trained.has_own_products
        return Runner(
            loss_of, route, gradients, self.distributed, self._first_size, pads, self.terms
        )

    def make(self, plan: Plan, longest: int, usual: Sequence[GlobalBatch]) -> Runner:
        """Make and check a runner for updates like `usual`, with up to `longest` tokens a side."""
        everywhere = self.distributed.everywhere
        eager = everywhere(lambda: self._with_sound_kernels(plan))
        is_padded = eager.route.attention.is_padded
        # This is a process's whole share of an update, with room for chance and for any padding.
        share = max(int(side.sum()) for side in usual[0].lengths) / self.distributed.size
        whole = max(longest, round(share * (2 if is_padded else 1.25)))
        worst_pass = functools.partial(self._worst_pass, eager, usual[0], longest, whole)
        if is_padded not in self._sizes:
            size = everywhere(lambda: self._largest_that_fits(worst_pass, longest, whole))
            self._sizes[is_padded] = min(self.distributed.gather(size))
        eager.max_tokens = self._sizes[is_padded]
        if not plan.cuda_graph:
            return everywhere(lambda: self._eager_runner(plan, eager, usual))
        runner = everywhere(lambda: self._graph_runner(plan, eager, longest, usual))
        # A graph keeps its memory, so there must also be room for a batch that it cannot take.
        everywhere(lambda: worst_pass(eager.max_tokens))
        return runner

    def _with_sound_kernels(self, plan: Plan) -> Runner:
        if plan.attention == "triton" or plan.triton_loss or plan.compiled:
            require_triton(self.device)
        runner = self.unchecked(plan)
        if isinstance(runner.route.attention, VariableLengthAttention):
            checks.check_attention(runner.route.attention, self.model, self.dtype)
        if plan.triton_loss:
            passes = 1 if self.config.train.criterion == "cross_entropy" else 2
            checks.check_triton_loss(self.model, passes, self.dtype)
        return runner

    def _largest_that_fits(
        self, worst_pass: Callable[[int], None], longest: int, whole: int
    ) -> int:
        if self.device.type != "cpu" and not self.config.train.max_tokens:
            return shrunk_to_fit(worst_pass, whole, longest, self.config, factor=0.8)[1]
        size = shrunk_to_fit(worst_pass, self._first_size, longest, self.config)[1]
        if size < self._first_size:
            self.reporter.warn(describe_shrinking(size))
        return size

    def _worst_pass(
        self, runner: Runner, like: GlobalBatch, longest: int, whole: int, max_tokens: int
    ) -> None:
        runner.gradients.clear()
        runner.gradients.tensors()  # Allocate them, as an earlier micro-batch would have done.
        tokens = min(max_tokens, 2 * whole) * (1 if self.device.type == "cpu" else _GPU_HEADROOM)
        zero = torch.zeros((), device=self.device)
        # Attention needs most memory for long sentences, but a GPU's unpadded kernels for many.
        attention = runner.route.attention
        by_length = attention.is_padded or isinstance(attention, CpuAttention)
        for width in [longest] if by_length else [min(8, longest), longest]:
            worst = like.blank(max(1, int(tokens // width)), width, self.device)
            runner.forward(worst, zero, 0)[0].backward()

    def _eager_runner(self, plan: Plan, eager: Runner, usual: Sequence[GlobalBatch]) -> Runner:
        runner, train = eager, self.config.train
        if plan.compiled:
            run_layer = compiled_layers()
            run_layer = recomputed(run_layer) if train.checkpoint_activations else run_layer
            runner = dataclasses.replace(eager, route=eager.route._replace(run_layer=run_layer))
        if plan.cpu_kernels:
            few = dataclasses.replace(usual[0], rows=usual[0].rows[:_PAIRS_IN_A_CHECK])
            for part in eager.micro_batches(few)[:1]:
                self._check(plan, runner, eager, part)
        elif plan != Plan(plan.attention) or train.fp8 or train.half_residuals:
            # The compiler may write other code for a large batch than for a small one.
            parts = sorted(eager.micro_batches(usual[0]), key=lambda part: part.target_tokens)
            for part in parts[:1] + parts[1:][-1:]:
                self._check(plan, runner, eager, part)
        return runner

    def _graph_runner(
        self, plan: Plan, eager: Runner, longest: int, usual: Sequence[GlobalBatch]
    ) -> Runner:
        in_graph = self._compiled_for_one_shape(plan, eager) if plan.compiled else eager.loss_of
        runner = GraphRunner(eager, in_graph, usual, longest)
        first, last = runner.examples[0], runner.examples[-1]
        self._check(plan, runner, eager, first)
        expected = checks.outcome_of(runner, first)
        checks.outcome_of(runner, last)  # Capture on other inputs than the test below uses.
        torch.cuda.empty_cache()  # A graph cannot use the memory that PyTorch keeps for reuse.
        runner.record()
        replayed = checks.outcome_of(runner, first)
        checks.require_same(replayed, expected, self.dtype, kind="replayed gradient")
        return runner

    def _compiled_for_one_shape(self, plan: Plan, eager: Runner) -> LossOf:
        if self.distributed.size == 1:
            return functools.partial(compiled_whole(self.trained), with_triton=plan.triton_loss)
        # One graph would give all gradients at its end, too late to sum them beside other work.
        route = eager.route._replace(run_layer=compiled_layers(dynamic=False))

        def by_layer(batch: Batch, scale: Tensor, step: int, is_real: Tensor | None) -> Pass:
            return eager.loss_of(batch.along(route), scale, step, is_real)

        return by_layer

    def _check(self, plan: Plan, runner: Runner, eager: Runner, part: GlobalBatch) -> None:
        """Compare `runner` with a plain pass on the same attention kernel, checked beforehand."""
        route = Route(eager.route.attention, eager.route.run_layer)
        plain = dataclasses.replace(eager, loss_of=self.exact, route=route)
        train = self.config.train
        noise = _NOISE_OF_LOWER_PRECISION if train.fp8 or train.half_residuals else 0.0
        if plan.compiled:
            checks.check_under_dropout(runner, plain, part, self.dtype, noise)
            return
        trained = self._on_cpu_kernels if plan.cpu_kernels else self.trained
        # Dropout's masks vary by kernel.
        with checks.without_dropout(self.exact, trained, self.terms):
            found, expected = (checks.outcome_of(each, part) for each in (runner, plain))
        checks.require_same(found, expected, self.dtype, noise)
