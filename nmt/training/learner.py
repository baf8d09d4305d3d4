"""The model and all that changes with it, and one update of them."""

import copy
import math
from pathlib import Path

import torch
from torch import Tensor

from nmt.config import Config
from nmt.model.config import WEIGHTS
from nmt.model.tensors import read_tensors, write_tensors
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.runs.checkpoints import TRAINER_STATE
from nmt.training.batches import Selection
from nmt.training.cluster import Cluster
from nmt.training.compilation import compile_layers
from nmt.training.gradients import GradientComputer
from nmt.training.optimizers import gradients_of, make_optimizers
from nmt.training.precision import DTYPES, GradientGuard, pick_precision


class Learner:
    def __init__(
        self, model: Transformer, config: Config, cluster: Cluster, reporter: Reporter
    ) -> None:
        self.config, self.cluster = config, cluster
        self.model = model.to(cluster.device).train()
        self.parameters: list[Tensor] = list(model.parameters())
        # What is validated and saved: the moving average if there is one.
        self.published = copy.deepcopy(model) if config.train.ema_decay else model
        if config.train.compile:
            compile_layers(model)
        self.precision = pick_precision(config.train.precision, cluster.device)
        self.gradients = GradientComputer(model, config, DTYPES[self.precision], cluster, reporter)
        self.optimizers = make_optimizers(model, config.optim)
        self.guard = GradientGuard(self.precision == "fp16", cluster.device)
        # Since the last `take_statistics`: loss, NLL, tokens, gradient norms, updates.
        self._sums = torch.zeros(5, dtype=torch.float64, device=cluster.device)

    def update(self, update: Selection, step: int, rate_factor: float) -> None:
        """Nothing here reads a value from the device, so the host can run ahead of it."""
        losses = self.gradients.compute(update, step, self.guard.scale)
        with torch.no_grad():
            # The gradients are already reduced, so every process comes to the same verdict.
            gradients = gradients_of(self.parameters)
            norm = torch.nn.utils.get_total_norm(gradients) / self.guard.scale
            finite = norm.isfinite()
            clip = self.config.optim.clip_norm
            if clip or self.guard.scaling:
                shrink = (clip / norm).clamp(max=1.0) if clip else 1.0
                torch._foreach_mul_(gradients, shrink / self.guard.scale)
            for optimizer in self.optimizers:
                optimizer.step(rate_factor, finite)
            self.guard.record(finite)
            if decay := self.config.train.ema_decay:
                # Decay less at first, or a short run would be mostly its random start.
                weight = 1 - min(decay, (1 + step) / (10 + step))
                torch._foreach_lerp_(list(self.published.parameters()), self.parameters, weight)

            tokens = torch.full_like(norm, update.target_tokens)
            shared = torch.stack([tokens, norm, torch.ones_like(norm)]).double() / self.cluster.size
            self._sums += torch.cat([losses, shared]).where(finite, 0.0)

    def take_statistics(self) -> dict[str, float | None]:
        """Means over the updates made since the last call. None if all were skipped."""
        loss, nll, tokens, norms, updates = self.cluster.sum(self._sums)
        self._sums.zero_()
        if not updates:
            return {"loss": None, "nll": None, "gradient_norm": None}
        return {"loss": loss / tokens, "nll": nll / tokens, "gradient_norm": norms / updates}

    def weights_are_finite(self) -> bool:
        return math.isfinite(torch.nn.utils.get_total_norm(self.parameters, math.inf).item())

    def write_state(self, folder: Path) -> None:
        """Add to a model folder what resuming needs beyond the published weights."""
        # Copies where needed: safetensors refuses tensors that are views of one another.
        state = {name: t.clone() if t._is_view() else t for name, t in self._state().items()}
        write_tensors(folder / TRAINER_STATE, state, {})

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        self.published.load_state_dict(read_tensors(folder / WEIGHTS))
        stored = read_tensors(folder / TRAINER_STATE)
        for name, tensor in self._state().items():
            # A run that only now turns to fp16 has no loss scale stored.
            if name in stored or not name.startswith("guard."):
                tensor.copy_(stored[name])

    def _state(self) -> dict[str, Tensor]:
        state = self.guard.state()
        for optimizer in self.optimizers:
            state |= optimizer.state()
        if self.published is not self.model:
            state |= {f"weights.{name}": p for name, p in self.model.named_parameters()}
        return state
