"""Make one update: sum the gradients over micro-batches and processes, then run the optimizer."""

import copy
import fnmatch
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from nmt.config.settings import Config
from nmt.config.validation import section
from nmt.errors import NmtError
from nmt.model.folder import ADAPTER, WEIGHTS
from nmt.model.lora import AdaptedTransformer
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.runtime.precision import DTYPES, LossScaler, common_precision, cpu_has_bf16, pick_precision
from nmt.storage.tensors import read_tensors
from nmt.training.batches import GlobalBatch
from nmt.training.checkpoints import TRAINER_STATE
from nmt.training.distributed.context import DistributedContext
from nmt.training.execution.autotuning import Tuner
from nmt.training.execution.checks import buffers_kept, terms_that_are_means
from nmt.training.execution.plan import Plan
from nmt.training.execution.runner_factory import (
    RunnerFactory,
    describe_shrinking,
    shrunk_to_fit,
    takes_filler,
)
from nmt.training.execution.runners import add_to
from nmt.training.loss_terms import PREFIX, LossTerms, Sums
from nmt.training.optimizers import make_optimizers


class Updater:
    """An updater holds the model and all the state that changes with it in training."""

    def __init__(
        self,
        model: Transformer,
        config: Config,
        distributed: DistributedContext,
        reporter: Reporter,
    ) -> None:
        self.config, self.distributed, self.reporter = config, distributed, reporter
        self.device = distributed.device
        self.model = model.to(self.device).train()
        shape = model.config.architecture
        self.terms = LossTerms.of(config.train, shape, config.seed).to(self.device)
        self.with_terms = trained = self.terms.beside(model)
        freeze(trained, config.train.freeze)
        self.parameters: list[Tensor] = [p for p in trained.parameters() if p.requires_grad]
        if distributed.size > 1:  # A plug-in may have drawn its first weights without the seed.
            for tensor in (*trained.parameters(), *trained.buffers()):
                torch.distributed.broadcast(tensor.detach(), src=0)
        self.ema_model = copy.deepcopy(model) if config.train.ema_decay else None
        # On a CPU, bf16 gains little unless batches can be padded to bucket sizes.
        is_bf16_fast = takes_filler(config) and cpu_has_bf16()
        own = pick_precision(config.train.precision, self.device, is_bf16_fast)
        self.precision = common_precision(distributed.gather(own))
        self._factory = RunnerFactory(
            model, self.terms, config, self.precision, distributed, reporter
        )
        self.plan = Plan()
        self.race: dict[str, float | str] = {}
        self.runner = self._factory.unchecked(self.plan)  # `warm_up` picks the one to train with.
        self.optimizers = make_optimizers(trained, config.optim, DTYPES[self.precision])
        self.scaler = LossScaler(self.precision == "fp16", self.device)
        # These hold the criterion's sums and the updates' totals since the last `take_statistics`.
        self._sums: Sums = {}
        self._totals: Sums = {}

    @property
    def model_to_save(self) -> Transformer:
        """Return the model that is validated and saved: the moving average, if there is one."""
        return self.ema_model or self.model

    def update(self, batch: GlobalBatch, step: int, rate_factor: float) -> None:
        """Make one update without reading from the device, so that the host can run ahead of it."""
        sums = self._compute_gradients(batch, step)
        with torch.no_grad():
            gradients = self.runner.gradients.tensors()
            # The gradients are already reduced, so every process comes to the same verdict.
            norm = torch.nn.utils.get_total_norm(gradients) / self.scaler.scale
            finite = norm.isfinite()
            clip = self.config.optim.clip_norm
            if clip or self.scaler.scaling:
                shrink = (clip / norm).clamp(max=1.0) if clip else 1.0
                torch._foreach_mul_(gradients, shrink / self.scaler.scale)
            for optimizer in self.optimizers:
                optimizer.step(rate_factor, finite)
            self.scaler.record(finite)
            self._update_ema(step)

            totals = {"updates": torch.ones_like(norm), "gradient_norm": norm}
            totals["tokens"] = torch.full_like(norm, batch.target_tokens)
            for kept, new in ((self._sums, sums), (self._totals, totals)):
                add_to(
                    kept, {name: value.double().where(finite, 0.0) for name, value in new.items()}
                )

    def _compute_gradients(self, batch: GlobalBatch, step: int) -> Sums:
        """Leave the loss scale times the gradient of the mean loss in each `.grad`."""
        scale, before = self.scaler.scale * (1 / batch.target_tokens), self.runner.max_tokens

        def attempt(max_tokens: int) -> Sums:
            if max_tokens < self.runner.max_tokens:
                if self.runner.gradients.sent:  # The other ranks have begun to sum the gradients.
                    raise NmtError(
                        f"Rank {self.distributed.rank} ran out of memory. Continue from the last "
                        f"checkpoint with `train.max_tokens={max_tokens}`. Updates stay the same."
                    )
                self.runner = self.runner.smaller(max_tokens)
            return self.runner(batch, scale, step, self.config.seed)

        longest = int(max(side.max() for side in batch.lengths))
        sums, size = shrunk_to_fit(attempt, before, longest, self.config)
        if size < before:
            self.reporter.warn(describe_shrinking(size))
        return sums

    def _update_ema(self, step: int) -> None:
        if self.ema_model and (decay := self.config.train.ema_decay):
            # Decay less at first, or a short run would be mostly its random start.
            weight = 1 - min(decay, (1 + step) / (10 + step))
            averages: list[Tensor] = [p for p in self.ema_model.parameters() if p.requires_grad]
            if averages:  # The terms' parameters come last. No model holds them or their average.
                torch._foreach_lerp_(averages, self.parameters[: len(averages)], weight)
            for own, current in zip(self.ema_model.buffers(), self.model.buffers(), strict=True):
                own.copy_(current)

    def warm_up(
        self,
        longest: int,
        usual: Sequence[GlobalBatch],
        updates: int = 1,
        earlier: Plan | None = None,
    ) -> None:
        """Pick the runner for `updates` batches like `usual`, or repeat an `earlier` plan."""
        tuner = Tuner(self._factory, longest, usual)
        with buffers_kept(self.with_terms):
            dtype = DTYPES[self.precision]
            for name in terms_that_are_means(self.runner, self.model, dtype, usual[0]):
                self.reporter.warn(
                    f"The term {name} does not grow with the batch, so its weight depends on the "
                    "number of micro-batches. If it is a mean, give the sum: nmt does the dividing."
                )
            self.runner = tuner.choose(updates, earlier)
        self.plan, self.race = tuner.plan, tuner.race

    def take_statistics(self) -> dict[str, float | None]:
        """Return the means over the updates since the last call, or Nones if all were skipped."""
        if not self._totals:  # No update has been made at step 0.
            return dict.fromkeys(["loss", "nll", "gradient_norm"])
        sums = self.distributed.all_reduce_sums(self._sums)
        totals = {name: float(value) for name, value in self._totals.items()}
        self._sums, self._totals = {}, {}
        if not totals["updates"]:
            return dict.fromkeys([*sums, "gradient_norm"])
        means: dict[str, float | None] = {name: sums[name] / totals["tokens"] for name in sums}
        return means | {"gradient_norm": totals["gradient_norm"] / totals["updates"]}

    def weights_are_finite(self) -> bool:
        return math.isfinite(torch.nn.utils.get_total_norm(self.parameters, math.inf).item())

    def weights(self) -> dict[str, Tensor]:
        """Return the weights that a checkpoint holds. With LoRA, those are only the adapters."""
        model = self.model_to_save
        return model.adapter() if isinstance(model, AdaptedTransformer) else model.state_dict()

    def state(self) -> dict[str, Tensor]:
        """Return the tensors that resuming needs beyond the saved model's weights."""
        state = self.scaler.state()
        for optimizer in self.optimizers:
            state |= optimizer.state()
        state |= self.terms.state_dict(prefix=f"{PREFIX}.")
        if self.ema_model:
            state |= {f"weights.{name}": t for name, t in self.model.state_dict().items()}
        return state

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        if isinstance(self.model, AdaptedTransformer):
            self.model.load_state_dict(read_tensors(folder / ADAPTER), strict=False)
        else:
            self.model_to_save.load_state_dict(read_tensors(folder / WEIGHTS))
        stored = read_tensors(folder / TRAINER_STATE)
        self.terms.restore(section(stored, PREFIX))
        if self.ema_model:
            self.model.load_state_dict(section(stored, "weights"))
        for optimizer in self.optimizers:
            optimizer.load(stored)
        for name, tensor in self.scaler.state().items():
            if name in stored:  # A run that only now turns to fp16 has no loss scale stored.
                tensor.copy_(stored[name])


def freeze(model: Transformer, patterns: Sequence[str]) -> None:
    """Freeze each parameter whose name, or the name of a module that holds it, fits a pattern."""
    parameters = dict(model.named_parameters())
    for pattern in patterns:
        names = fnmatch.filter(parameters, pattern) + fnmatch.filter(parameters, f"{pattern}.*")
        if not names:
            examples = [name for name in parameters if ".layers." not in name or ".0." in name]
            raise NmtError(
                f"train.freeze has the pattern {pattern}, which matches no parameter. Their names "
                f"are like these: {', '.join(examples)}."
            )
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise NmtError("train.freeze leaves no parameter to train. Narrow its patterns.")
