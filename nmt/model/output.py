"""Name what a pass of the model gives, and let its layers add terms to the loss."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from nmt.errors import NmtError

# Each thread has its own value, which is None outside a pass over whole sentences.
_TERMS: ContextVar[dict[str, list[Tensor]] | None] = ContextVar("terms", default=None)


class Output(NamedTuple):
    """A pass gives a row for each token. Its layouts say which rows belong to which sentence."""

    encoder_states: Tensor  # [source tokens, d_model]
    decoder_states: Tensor  # [target tokens, d_model] has the state that predicts each token.
    terms: dict[str, Tensor]  # These are the sums of what the layers gave to `add_term`.


def add_term(name: str, value: Tensor) -> None:
    """Add `value`, a sum over the tokens, to the loss. A part of the model calls this as it runs.

    The values of one name are added up, and logged under it. In search the call does nothing.
    """
    if not torch.compiler.is_compiling():
        _keep(name, value)
    elif torch.is_grad_enabled():  # A compiled step of search must stay one graph.
        torch.compiler.disable(_keep)(name, value)


def _keep(name: str, value: Tensor) -> None:
    # Activation checkpointing runs a layer again after its pass, and expects the same operators.
    # So the value is only listed here.
    if (terms := _TERMS.get()) is not None:
        terms.setdefault(name, []).append(value)


@contextlib.contextmanager
def collected_terms() -> Iterator[dict[str, Tensor]]:
    """Yield a dictionary, which afterwards holds the sum for each name that `add_term` got."""
    listed, sums = dict[str, list[Tensor]](), dict[str, Tensor]()
    token = _TERMS.set(listed)
    try:
        yield sums
    finally:
        _TERMS.reset(token)
    for name, values in listed.items():
        sums[name] = torch.stack([as_term(name, each) for each in values]).sum()


def as_term(name: str, value: object) -> Tensor:
    """Return a term's value in float32, or refuse it."""
    if isinstance(value, Tensor) and value.ndim == 0:
        return value.float()
    found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else None
    raise NmtError(
        f"The term {name} has {found or f'the type {type(value).__name__}'}, but must be a tensor "
        "of a single number. Give its sum over the tokens or the sentences, as in values.sum()."
    )
