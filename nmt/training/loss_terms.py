"""Run the plug-ins of `train.loss_terms`, and add terms to a micro-batch's loss.

A term is a sum over a micro-batch, which is divided by the update's target tokens like the
criterion's loss. The plug-ins run apart from the model's pass, from Python and in float32. So they
never see filler, and nothing that they do can cost the model a kernel, its graph or compilation.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import torch
from torch import Tensor, nn

from nmt.config.sections.model import Architecture
from nmt.config.sections.train import TrainConfig
from nmt.data.batching import derive_seed
from nmt.errors import NmtError
from nmt.model.output import Output, as_term
from nmt.model.transformer import Transformer, initialise_modules
from nmt.registry import bind, explaining_failure_of, find
from nmt.runs.log import is_own_key
from nmt.training.batches import Batch

Sums = dict[str, Tensor]

# The names of the terms' parameters begin with this, for optimizers and in the trainer's state.
PREFIX = "loss_terms"


class LossTerms(nn.Module):
    """This module holds a run's terms. Those that are modules are its children."""

    def __init__(self, terms: Mapping[str, Callable[[Output, Batch], Tensor]] | None = None):
        super().__init__()
        self.by_name = dict(terms or {})
        # `add_module` would refuse a term that is named like a method, such as `half`.
        self._modules.update({n: t for n, t in self.by_name.items() if isinstance(t, nn.Module)})

    @classmethod
    def of(cls, config: TrainConfig, shape: Architecture, seed: int) -> Self:
        """Make the terms on the host. The seed and a term's name decide its first weights."""
        terms = {}
        for name in config.loss_terms:
            with torch.random.fork_rng([]), explaining_failure_of([find("loss_term", name)]):
                torch.default_generator.manual_seed(derive_seed(seed, PREFIX, name))
                term = terms[name] = bind("loss_term", name, config.parts, config=shape)
                if isinstance(term, nn.Module):
                    initialise_modules(term)
            if isinstance(term, nn.Module) and any(map(nn.parameter.is_lazy, term.parameters())):
                raise NmtError(
                    f"The loss_term {name} has a lazy module, but its parameters must exist before "
                    "training. Let its constructor take the argument config, which has d_model."
                )
        return cls(terms)

    def forward(self, output: Output, batch: Batch) -> Sums:
        """Return each term's value. Any rows of `output` beyond those of `batch` are filler."""
        real = output._replace(
            encoder_states=output.encoder_states[: len(batch.source)].float(),
            decoder_states=output.decoder_states[: len(batch.target)].float(),
        )
        return {name: as_term(name, term(real, batch)) for name, term in self.by_name.items()}

    def beside(self, model: Transformer) -> Transformer:
        """Return all that is trained: a view of the model that also has the terms as a module.

        The model itself stays without them, so that neither validation nor its folder meets them.
        """
        if not self._modules:
            return model
        both = copy.copy(model)
        both._modules = {**model._modules, PREFIX: self}
        return both

    def restore(self, stored: Mapping[str, Tensor]) -> None:
        """Load the terms' tensors, which must be named and shaped as they were when stored."""
        now, then = ({n: list(t.shape) for n, t in e.items()} for e in (self.state_dict(), stored))
        for name in sorted(now.keys() | then.keys()):
            if now.get(name) != then.get(name):
                raise NmtError(
                    f"The loss_term {name.partition('.')[0]} has changed since the checkpoint: "
                    f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}. "
                    "Give it the code and the settings that it had, or start another `run`."
                )
        self.load_state_dict(stored)


def with_terms(loss: Tensor, sums: Sums, terms: Sums, scale: Tensor) -> tuple[Tensor, Sums]:
    """Add the terms to a scaled loss, and to the sums that are logged."""
    for name, value in terms.items():
        if name in sums or is_own_key(name):
            raise NmtError(f"The log already has a figure named {name}. Rename that term.")
        loss = loss + value * scale
        sums = sums | {"loss": sums["loss"] + value.detach(), name: value.detach()}
    return loss, sums
