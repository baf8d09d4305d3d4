"""Define the criteria, which are the losses that training minimises.

A criterion takes the float32 logits [tokens, vocabulary] of a micro-batch, the target ids
[tokens] and a `Forward`. It returns its loss, summed over the tokens, and named sums to log.
The built-in ones are defined here in that way, but training computes most by fused functions.
"""

import copy
import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import torch
from annotated_types import Ge, Gt, Le, Lt
from torch import Tensor, nn
from torch.nn import functional as F

from nmt.config.sections.train import TrainConfig
from nmt.errors import NmtError
from nmt.model.output import Output
from nmt.model.transformer import EditEmbeddings, Transformer
from nmt.registry import bind, register, with_part_settings
from nmt.runs.log import is_own_key
from nmt.runtime.precision import mixed_precision
from nmt.training.batches import Batch
from nmt.training.fused_loss import OutputWeights, fused_loss
from nmt.training.loss_gradients import Weights
from nmt.training.loss_terms import Sums, with_terms
from nmt.training.word_level_distillation import Teachers

Weight = Annotated[float, Ge(0)]

FUSED = ("cross_entropy", "rdrop", "simcut")


class Pass(NamedTuple):
    """This is what a forward pass gives to a runner."""

    loss: Tensor  # This is the scale times the summed loss, with the terms that layers added.
    sums: Sums  # These are logged.
    # Only `train.loss_terms` need the output. A compiled pass would make gradients of zeros for it.
    output: Output | None


@dataclass(frozen=True)
class Forward:
    """This is the model's pass over one micro-batch, which a criterion may repeat."""

    model: Transformer
    batch: Batch
    step: int  # Updates count from 1. The step is 0 for the trial pass before training.
    label_smoothing: float
    dtype: torch.dtype
    teachers: Teachers

    def logits(self, edit_embeddings: EditEmbeddings | None = None) -> Tensor:
        """Return the logits [tokens, vocabulary], with new dropout masks at each call."""
        return self.output_and_logits(edit_embeddings)[1]

    def output_and_logits(
        self, edit_embeddings: EditEmbeddings | None = None
    ) -> tuple[Output, Tensor]:
        with self.autocast():
            output = self.batch.through(self.model, edit_embeddings)
            logits = self.model.logits(output).float()
        if (weights := self.batch.weights) is not None:  # Only the gradient is multiplied.
            logits = logits.detach() + weights[:, None] * (logits - logits.detach())
        return output, logits

    def teacher_log_probs(self, temperature: float = 1.0) -> Tensor:
        """Return what the ensemble of `train.teachers` predicts, as [tokens, vocabulary]."""
        with self.autocast():
            return self.teachers.log_probs(self.batch, temperature)

    def autocast(self) -> AbstractContextManager[object]:
        return mixed_precision(self.model.device, self.dtype)


@register("criterion", "cross_entropy")
def cross_entropy(logits: Tensor, target: Tensor, forward: Forward) -> tuple[Tensor, Sums]:
    """Compute the cross-entropy with label smoothing (section 5.4)."""
    smoothing = forward.label_smoothing
    return F.cross_entropy(logits, target, reduction="sum", label_smoothing=smoothing), {}


@register("criterion", "rdrop")
def rdrop(
    logits: Tensor, target: Tensor, forward: Forward, alpha: Weight = 5.0
) -> tuple[Tensor, Sums]:
    """Two passes with different dropout should agree (Liang et al., 2021)."""
    second = forward.logits()
    losses = cross_entropy(logits, target, forward)[0] + cross_entropy(second, target, forward)[0]
    kl = (_kl_divergence(logits, second) + _kl_divergence(second, logits)) / 2
    return losses + alpha * kl, {"kl": kl}


@register("criterion", "simcut")
def simcut(
    logits: Tensor,
    target: Tensor,
    forward: Forward,
    alpha: Weight = 3.0,
    rate: Annotated[float, Ge(0), Lt(1)] = 0.05,
) -> tuple[Tensor, Sums]:
    """A pass with some tokens' embeddings zeroed should agree with the first (Gao et al., 2022)."""
    kl = _kl_divergence(logits, forward.logits(functools.partial(_cut, rate=rate)))
    return cross_entropy(logits, target, forward)[0] + alpha * kl, {"kl": kl}


@register("criterion", "distillation")
def distillation(
    logits: Tensor,
    target: Tensor,
    forward: Forward,
    alpha: Annotated[float, Ge(0), Le(1)] = 0.5,
    temperature: Annotated[float, Gt(0)] = 1.0,
) -> tuple[Tensor, Sums]:
    """Each token's prediction should be the teacher's (Hinton et al., 2015; Kim and Rush, 2016)."""
    kl = _kl_divergence(forward.teacher_log_probs(temperature), logits / temperature)
    # A temperature shrinks the gradient by its square, which the weight makes up for.
    own = cross_entropy(logits, target, forward)[0]
    return (1 - alpha) * own + alpha * temperature**2 * kl, {"kl": kl}


def _cut(embeddings: Tensor, rate: float) -> Tensor:
    return embeddings * (torch.rand(len(embeddings), 1, device=embeddings.device) >= rate)


def _kl_divergence(p_logits: Tensor, q_logits: Tensor) -> Tensor:
    """Return KL(p || q), summed over the tokens. Gradients flow into both."""
    log_p, log_q = p_logits.log_softmax(1), q_logits.log_softmax(1)
    return (log_p.exp() * (log_p - log_q)).sum()


class ModelWithLoss(nn.Module):
    """This module runs the model and its criterion as one forward pass."""

    def __init__(self, model: Transformer, config: TrainConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.config, self.dtype = model, config, dtype
        self.criterion = bind("criterion", config.criterion, config.parts)
        self.part_settings = with_part_settings(config).parts
        self.teachers = Teachers(config.teachers, model.device)
        self.has_own_products = False  # In a twin, a CPU's kernels may compute the logits.
        criterion = self.criterion
        if isinstance(criterion, nn.Module) and list(criterion.to(model.device).parameters()):
            raise NmtError(
                f"The criterion {config.criterion} has parameters, which would be neither trained "
                "nor saved. Put them into a loss_term or a layer."
            )

    def twin(self) -> Self:
        """Copy the modules but share all weights. Validation and checkpoints use the original."""
        shared = [*self.parameters(), *self.buffers(), self.teachers]
        return copy.deepcopy(self, {id(each): each for each in shared})

    def forward(
        self,
        batch: Batch,
        scale: Tensor,
        step: int,
        is_real: Tensor | None = None,
        with_triton: bool = False,
    ) -> Pass:
        """Run the model and its criterion. Of several passes, only the first one gives terms.

        With a fused criterion, `is_real` [target tokens] can leave filler out, and `with_triton`
        computes the loss by a Triton kernel.
        """
        if self.config.criterion in FUSED:
            loss, sums, output = self._fused(batch, scale, is_real, with_triton)
        else:
            assert is_real is None
            loss, sums, output = self._from_logits(batch, scale, step)
        assert is_real is None or not output.terms  # A layer cannot tell filler from text.
        loss, sums = with_terms(loss, sums, output.terms, scale)
        return Pass(loss, sums, output if self.config.loss_terms else None)

    def _from_logits(self, batch: Batch, scale: Tensor, step: int) -> tuple[Tensor, Sums, Output]:
        smoothing = self.config.label_smoothing
        forward = Forward(self.model, batch, step, smoothing, self.dtype, self.teachers)
        output, logits = forward.output_and_logits()
        nll = F.cross_entropy(logits.detach(), batch.target, reduction="sum")
        loss, own = self._checked(self.criterion(logits, batch.target, forward))
        sums = {
            name: torch.as_tensor(value, device=loss.device).detach().float()
            for name, value in {"loss": loss, "nll": nll, **own}.items()
        }
        return loss * scale, sums, output

    def _fused(
        self, batch: Batch, scale: Tensor, is_real: Tensor | None, with_triton: bool
    ) -> tuple[Tensor, Sums, Output]:
        model, name = self.model, self.config.criterion
        edits: list[EditEmbeddings | None]
        weights, edits = Weights(), [None]
        if name == "rdrop":
            alpha = self.part_settings[name]["alpha"]
            weights, edits = Weights(1.0, alpha / 2, alpha / 2), [None, None]
        elif name == "simcut":
            own = self.part_settings[name]
            # Like dropout, the cut is off where two routes are compared.
            cut = functools.partial(_cut, rate=own["rate"] if model.training else 0.0)
            weights, edits = Weights(kl=own["alpha"]), [None, cut]
        with mixed_precision(model.device, self.dtype):
            outputs = [batch.through(model, edit) for edit in edits]
        passes = [output.decoder_states for output in outputs]
        scaled, (loss, nll, kl, reverse_kl) = fused_loss(
            torch.stack(passes) if len(passes) > 1 else passes[0][None],
            OutputWeights(model.output_weight, model.output_bias, model.trained_output_rows),
            batch.target,
            self.config.label_smoothing,
            scale,
            self.dtype,
            is_real,
            weights,
            with_triton,
            self.has_own_products,
            batch.weights,
        )
        sums = {"loss": loss, "nll": nll}
        if len(passes) > 1:
            sums["kl"] = (kl + reverse_kl) / 2 if name == "rdrop" else kl
        return scaled, sums, outputs[0]

    def _checked(self, result: object) -> tuple[Tensor, Sums]:
        name = self.config.criterion
        match result:
            case (Tensor() as loss, dict(sums)) if all(
                torch.as_tensor(value).ndim == 0 for value in (loss, *sums.values())
            ):
                if taken := list(filter(is_own_key, sums)):
                    raise NmtError(f"The log has its own {taken[0]}. Rename that sum of {name}.")
                return loss, sums
        raise NmtError(
            f"The criterion {name} must return its summed loss and a dictionary of sums, each a "
            'single number, as in: return loss.sum(), {"penalty": penalty.sum()}'
        )
