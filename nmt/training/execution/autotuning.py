"""Pick the plan that a run trains with.

An optimisation that is known to be faster is used once it passes its check. Any other must also win
a timing on the run's own first updates, and is only tried if the run is long enough to repay that.
"""

import functools
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import torch

from nmt.data.shards import length_limit
from nmt.errors import NmtError, first_line
from nmt.registry import plugins_in
from nmt.runtime.out_of_memory import is_out_of_memory
from nmt.training.batches import GlobalBatch
from nmt.training.criteria import FUSED
from nmt.training.execution.checks import MismatchError
from nmt.training.execution.cpu_modules import needs_compiling
from nmt.training.execution.plan import NUMBA, PADDED, Plan
from nmt.training.execution.runner_factory import RunnerFactory
from nmt.training.execution.runners import Runner

# A run must last this many seconds to repay building Triton's kernels, or compiling the pass.
WORTH_KERNELS, WORTH_COMPILING = 120, 1200
_LEAD = 0.03  # A new plan must be faster by this share, so that noise seldom changes the plan.
_TIMED_UPDATES = 3
_LONGEST_UNPADDED_ON_A_CPU = 700  # PyTorch's attention is the faster one for more tokens.
_OUT_OF_MEMORY = "it ran out of memory."


def has_gpu_routes(device: torch.device) -> bool:
    return device.type == "cuda"


class Tuner:
    """The tuner tries plans with one runner at a time, since each may fill the device's memory."""

    def __init__(self, factory: RunnerFactory, longest: int, usual: Sequence[GlobalBatch]) -> None:
        self.factory, self.longest, self.usual = factory, longest, usual
        self.config, self.reporter = factory.config, factory.reporter
        self.plan = Plan()
        # This maps each tried plan to the milliseconds of an update's passes, or to why it failed.
        self.race: dict[str, float | str] = {}
        self._runner: Runner | None = None  # Any runner here belongs to `self.plan`.

        shape, train = self.config.model, self.config.train
        self.is_on_gpu = has_gpu_routes(factory.device)
        # A plug-in layer may make its own `KeysValues`, in the padded shapes.
        is_standard = not (plugins_in(shape) or shape.next_word)
        self.may_unpad = train.unpadded_attention and is_standard
        self.may_record = train.cuda_graph is not False and not self._why_no_graph()

    def choose(self, updates: int, earlier: Plan | None = None) -> Runner:
        """Pick the runner. A resumed run repeats its `earlier` plan, to keep masks and rounding."""
        train = self.config.train
        if not self.is_on_gpu and (not earlier or earlier.cpu_kernels):
            self._take_cpu_kernels()
        elif earlier:
            self._repeat(earlier)
        else:
            self._take_what_is_known()
            self._hold_races(updates)
        if train.cuda_graph and not self.plan.cuda_graph:
            self._take_graph()
        if train.compile and not self.plan.compiled:
            self._take_compilation()
        # A plan that once worked may fail when its runner is made again, as for lack of memory.
        while not self._runner and self.plan != Plan():
            if failure := self._take(self.plan):
                self._fall_back(failure)
        try:
            runner = self._runner or self.factory.make(self.plan, self.longest, self.usual)
        except MismatchError as error:  # The plain plan is only checked with these two settings.
            key = "train.fp8" if train.fp8 else "train.half_residuals"
            raise NmtError(f"{key} does not suit this model: {error} Leave it out.") from None
        if self.is_on_gpu:
            self.reporter.note(f"Each pass runs with {self.plan}.")
        return runner

    def _why_no_graph(self) -> str | None:
        train = self.config.train
        obstacles = {
            f"it needs one of the criteria {', '.join(FUSED)}": train.criterion not in FUSED,
            "it does not work with train.checkpoint_activations": train.checkpoint_activations,
            # A plug-in optimizer might replace a weight's tensor, while the graph kept the old one.
            "it needs a built-in optimizer": any(
                part.kind == "optimizer" for part in plugins_in(self.config.optim)
            ),
        }
        return next((reason for reason, applies in obstacles.items() if applies), None)

    def _repeat(self, earlier: Plan) -> None:
        attention = earlier.attention if self.may_unpad else PADDED
        eager = earlier._replace(attention=attention, cuda_graph=False, compiled=False)
        if eager != self.plan:
            self._take_or_explain(eager, "its earlier kernels")
        if earlier.cuda_graph and self.may_record and not self.config.train.cuda_graph:
            self._take_graph()
        if earlier.compiled and self.config.train.compile is None:
            self._take_compilation()

    def _take_cpu_kernels(self) -> None:
        train, model = self.config.train, self.factory.model
        # Plug-ins, the compiler and the GPU's options all need the model's own modules.
        sections = self.config.model, train, self.config.optim
        kinds = {part.kind for each in sections for part in plugins_in(each)}
        kinds -= {"transform", "callback", "loss_term"}  # These never meet the model's modules.
        if kinds or train.compile or train.fp8 or train.half_residuals:
            return
        if needs_compiling():
            self.reporter.note(
                "Compiling the kernels for this processor, now and at the first validation. That "
                "takes about 20 seconds, once."
            )
        shape = model.config.architecture
        # Teachers use padded attention, which needs micro-batches of like lengths.
        is_covered = shape.key_width == shape.value_width and not (
            model.encoder.has_score_bias or model.next_word or train.teachers
        )
        is_short = length_limit(self.config) <= _LONGEST_UNPADDED_ON_A_CPU
        attention = NUMBA if self.may_unpad and is_covered and is_short else PADDED
        self._take_or_explain(Plan(attention, cpu_kernels=True), "the CPU's kernels")

    def _take_what_is_known(self) -> None:
        """Take what was measured to be faster: flash attention without dropout, a one-GPU graph."""
        if not self.may_unpad or self.config.model.attention_dropout:
            return
        is_alone = self.factory.distributed.size == 1 and not self.config.train.cuda_graph
        if not self._take(Plan("flash")) and self.may_record and is_alone:
            self._take_graph()

    def _take_graph(self) -> None:
        obstacle = self._why_no_graph()
        if self.plan.attention == PADDED or not self.is_on_gpu:
            obstacle = obstacle or "it needs a GPU with unpadded attention"
        if obstacle:
            self.reporter.warn(f"Training without train.cuda_graph: {obstacle}.")
        else:
            self._take_or_explain(self.plan._replace(cuda_graph=True), "a CUDA graph")

    def _take_compilation(self) -> None:
        self.reporter.note("Compiling the pass.")
        self._take_or_explain(self.plan._replace(compiled=True), "train.compile")

    def _hold_races(self, updates: int) -> None:
        train = self.config.train
        while failure := self._take(self.plan, timed=True):
            if self.plan == Plan():  # Training will shrink its micro-batches, or name the error.
                return
            self._fall_back(failure)
        hours = math.inf if train.max_hours is None else train.max_hours
        length = min(float(self.race[str(self.plan)]) / 1000 * updates, 3600 * hours)
        if self.may_unpad:
            for kernel in ("flash", "efficient", "triton"):
                is_cheap = kernel != "triton" and self.plan.attention in (PADDED, kernel)
                if is_cheap or length >= WORTH_KERNELS:
                    self._race_attention(kernel)
        if length >= WORTH_KERNELS and train.criterion in FUSED:
            self._race(triton_loss=True)
        if length >= WORTH_KERNELS and self.may_unpad and not (train.lora_rank or train.fp8):
            self._race(one_source_product=True)
        may_compile = train.compile is None and not plugins_in(self.config.model)
        if length >= WORTH_COMPILING and may_compile:
            self.reporter.note("Compiling the pass, which may take minutes the first time.")
            self._race(compiled=True)

    def _race_attention(self, kernel: str) -> None:
        if not (self.may_record and self._race(attention=kernel, cuda_graph=True)):
            self._race(attention=kernel, cuda_graph=False)

    def _race(self, **changes: Any) -> bool:
        """Keep the changes to the plan if they make it faster. Return whether they work at all."""
        before, plan = self.plan, self.plan._replace(**changes)
        if str(plan) in self.race:
            return not isinstance(self.race[str(plan)], str)
        if self._take(plan, timed=True):
            return False
        if float(self.race[str(plan)]) >= float(self.race[str(before)]) * (1 - _LEAD):
            self.plan, self._runner = before, None
        return True

    def _fall_back(self, failure: str) -> None:
        """Give up the plan's graph, or else all of the plan."""
        self._explain("a CUDA graph" if self.plan.cuda_graph else str(self.plan), failure)
        self.plan = self.plan._replace(cuda_graph=False) if self.plan.cuda_graph else Plan()

    def _take_or_explain(self, plan: Plan, optimisation: str) -> None:
        if failure := self._take(plan):
            self._explain(optimisation, failure)

    def _explain(self, optimisation: str, failure: str) -> None:
        say = self.reporter.note if failure == _OUT_OF_MEMORY else self.reporter.warn
        say(f"Training without {optimisation}: {failure}")

    def _take(self, plan: Plan, timed: bool = False) -> str | None:
        """Make `plan` the current plan, and time it if asked to. Return why that fails, or None."""
        before, self.plan = self.plan, plan
        if plan != before:
            self._runner = None
        try:
            self._runner = self._runner or self.factory.make(plan, self.longest, self.usual)
            if timed:
                self.race[str(plan)] = self._time(self._runner)
        except Exception as error:  # Kernels and compilers have many ways to fail.
            logging.getLogger(__name__).debug("The pass with %s failed.", plan, exc_info=error)
            failure = _OUT_OF_MEMORY if is_out_of_memory(error) else first_line(error)
            self.plan, self._runner, self.race[str(plan)] = before, None, failure
            return failure
        return None

    def _time(self, runner: Runner) -> float:
        """Return the milliseconds that the slowest process takes for an update's passes."""
        distributed, scale = runner.distributed, torch.zeros((), device=self.factory.device)
        batches = self.usual[:_TIMED_UPDATES]

        def run(batch: GlobalBatch) -> None:
            try:
                runner(batch, scale, 0, seed=0)
            except Exception:
                runner.gradients.finish()  # The other processes wait for this one in their sums.
                raise

        for timed in (batches[:1], batches):  # The first round only warms up.
            began = time.perf_counter()
            for batch in timed:
                distributed.everywhere(functools.partial(run, batch))
            runner.gradients.tensors()[0].sum().item()  # This waits for the device.
        return round(1000 * max(distributed.gather(time.perf_counter() - began)) / len(batches), 2)
