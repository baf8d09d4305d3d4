"""Check each optimised kernel or pass, and any plug-in layers, against the plain computation."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nmt.errors import NmtError
from nmt.model.attention_backends import FusedAttention, KeysValues, VariableLengthAttention
from nmt.model.layout import Layout
from nmt.model.transformer import Transformer
from nmt.registry import plugins_in
from nmt.runtime.precision import mixed_precision
from nmt.search.decoder import Decoder
from nmt.training.batches import GlobalBatch
from nmt.training.execution.runners import Runner
from nmt.training.fused_loss import OutputWeights, fused_loss
from nmt.training.loss_gradients import Weights

_DRAWS = 8  # This many passes even out much of dropout's noise.
_REPEATS = 16  # A sum over this many copies of a batch is far larger than a mean over them.
_SAMPLED_ELEMENTS = 1 << 22  # Gradients are sampled, since a full copy might not fit into memory.


class MismatchError(RuntimeError):
    """An optimised kernel or pass does not compute what the plain one does."""


def kernel_tolerance(dtype: torch.dtype) -> float:
    """Give the relative error of one kernel that rounding to `dtype` explains."""
    return 2 * torch.finfo(dtype).eps + 1e-5


def tolerance(quantity: str, dtype: torch.dtype = torch.float32, noise: float = 0.0) -> float:
    """Return the error that a check allows. Chance or low precision may add the error `noise`."""
    of_a_whole_model = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.3}[dtype]
    return {
        "attention": kernel_tolerance(dtype),
        "loss kernel": kernel_tolerance(dtype),
        "dropout": 0.02,
        "loss": 0.005 + noise / 10,
        "gradient": of_a_whole_model + 1.25 * noise,
        "replayed gradient": 0.02,  # The kernels are the same, but may sum in another order.
        # Rounding and dropout change a gradient's direction far more than its norm. So the norm
        # has a bound of its own, which finds a gradient that is off by some factor.
        "gradient's norm": 0.15 + noise / 5,
        "log-probability": 1e-3,  # This error is absolute, and all others are relative.
    }[quantity]


def _error(found: Tensor, expected: Tensor) -> float:
    return float((found.detach().float() - expected.detach()).norm() / expected.detach().norm())


def _require(
    quantity: str, found: Tensor, expected: Tensor, dtype: torch.dtype, noise: float = 0.0
) -> None:
    if not (error := _error(found, expected)) < tolerance(quantity, dtype, noise):
        raise MismatchError(f"its {quantity} differs from the plain one by {error:.2%}.")


def check_attention(
    backend: VariableLengthAttention, model: Transformer, dtype: torch.dtype
) -> None:
    """Compare outputs and gradients with those of padded attention in float32.

    A GPU's kernels treat long sentences differently, so there the longest that may come is tried.
    """
    shape, device = model.config.architecture, model.device
    random = torch.Generator().manual_seed(0)
    if shape.key_width != shape.value_width:
        raise RuntimeError("its keys and values must have one width.")
    longest = 200 if device.type == "cpu" else backend.longest
    lengths = np.minimum([2, 7, longest, 3, 40], backend.longest)
    source, target = Layout.of(lengths, device), Layout.of(np.roll(lengths, 1), device)
    width = shape.heads * shape.key_width
    *inputs, upstream = torch.randn(4, lengths.sum(), width, generator=random).to(device, dtype)
    table = torch.randn(2 * backend.longest, shape.heads, generator=random).to(device)

    def results(
        own: FusedAttention, dtype: torch.dtype, kind: str, dropout: float = 0.0
    ) -> list[Tensor]:
        leaves = [each.to(dtype).detach().requires_grad_() for each in inputs]
        key_side = source if kind == "cross" else target
        queries, keys, values = (
            own.split_heads(each, layout, shape.heads, [width])[0]
            for layout, each in zip((target, key_side, key_side), leaves, strict=True)
        )
        mask = None if kind == "causal" else own.mask_of(key_side)
        if kind == "biased":
            leaves.append(table.detach().requires_grad_())
            mask = own.score_bias(lambda distances, _: leaves[-1][distances], target, True)
        output = own.attend(nn.Identity(), queries, target, KeysValues(keys, values, mask), dropout)
        d_output = output if dropout else upstream.to(dtype)
        return [output, *torch.autograd.grad(output, leaves, d_output)]

    kinds = ["cross", "causal", "biased"] if model.encoder.has_score_bias else ["cross", "causal"]
    for kind in kinds:
        exact = results(FusedAttention(), torch.float32, kind)
        for found, expected in zip(results(backend, dtype, kind), exact, strict=True):
            _require("attention", found, expected, dtype)
    if shape.attention_dropout:
        # The output is linear in the values, so this holds if both passes drop the same weights.
        output, _, _, d_values = results(backend, dtype, "cross", dropout=0.5)
        energy, through_values = output.float().square().sum(), (d_values.float() * inputs[2]).sum()
        _require("dropout", through_values, energy.detach(), dtype)


def check_triton_loss(model: Transformer, passes: int, dtype: torch.dtype) -> None:
    """Compare the Triton loss with PyTorch's, which gets the same logits but goes on in float32."""
    random, size = torch.Generator().manual_seed(0), len(model.output_weight)
    # Products of such numbers need no rounding, even in bf16.
    states, weight = (
        torch.randint(-1, 2, each, generator=random)
        .to(model.device, torch.float32)
        .requires_grad_()
        for each in ((passes, 16, 16), (size, 16))
    )
    targets = torch.randint(size, (16,), generator=random).to(model.device)
    output, scale = OutputWeights(weight, None, weight), torch.full_like(weight[0, 0], 64.0)

    def results(dtype: torch.dtype, with_triton: bool) -> list[Tensor]:
        loss, sums = fused_loss(
            states, output, targets, 0.1, scale, dtype, None, Weights(1.0, 2.0, 3.0), with_triton
        )
        return [sums, *torch.autograd.grad(loss, [states, weight])]

    for found, expected in zip(results(dtype, True), results(torch.float32, False), strict=True):
        _require("loss kernel", found, expected, dtype)


class Outcome(NamedTuple):
    loss: Tensor
    gradient: Tensor  # This is a sample from all parameters.


def outcome_of(runner: Runner, part: GlobalBatch, seeds: Sequence[int] = (0,)) -> Outcome:
    """Add up one pass over a micro-batch for each seed, in this process alone."""
    scale = torch.full((), 0.01, device=runner.distributed.device)  # This suits fp16's range.
    runner.gradients.clear()
    losses = []
    for seed in seeds:
        runner.seed(seed)
        with buffers_kept(runner.terms):  # A term may keep a queue of earlier states.
            losses.append(runner.run_pass(part, scale, 0)["loss"])
    gradients = runner.gradients.tensors()
    every = 2 * (sum(each.numel() for each in gradients) // _SAMPLED_ELEMENTS // 2) + 1
    return Outcome(torch.stack(losses).sum(), torch.cat([g.flatten()[::every] for g in gradients]))


def require_same(
    found: Outcome,
    expected: Outcome,
    dtype: torch.dtype,
    noise: float = 0.0,
    kind: str = "gradient",
) -> None:
    """Raise if the outcomes differ by more than `tolerance` allows for this `kind` of gradient."""
    _require("loss", found.loss, expected.loss, dtype, noise)
    _require(kind, found.gradient, expected.gradient, dtype, noise)
    _require("gradient's norm", found.gradient.norm(), expected.gradient.norm(), dtype, noise)


def check_under_dropout(
    runner: Runner, plain: Runner, part: GlobalBatch, dtype: torch.dtype, noise: float
) -> None:
    """Check a compiled pass with dropout on, since without it other code would be compiled.

    The compiled pass draws other dropout masks, so it may differ from the plain pass by as much as
    two plain passes differ from each other.
    """
    expected, again, found = (
        outcome_of(each, part, range(number * _DRAWS, (number + 1) * _DRAWS))
        for number, each in enumerate((plain, plain, runner))
    )
    require_same(found, expected, dtype, noise + _error(again.gradient, expected.gradient))


def check_plugins_can_decode(model: Transformer) -> None:
    """Check before training that plug-in layers decode token by token as on whole sentences."""
    if not (plugins := plugins_in(model.config.architecture)):
        return
    # Zero weights get random values, or their branch would hide what it does once it is trained.
    shaken, random = copy.deepcopy(model).eval(), torch.Generator().manual_seed(0)
    for parameter in shaken.requires_grad_(False).parameters():
        if not parameter.any():
            parameter.normal_(std=0.1, generator=random)
    stepwise, whole = Decoder.plain([shaken]).stepwise_and_whole()
    error = float((stepwise - whole).abs().max())
    if not error < tolerance("log-probability"):
        names = ", ".join(f"{part.kind} {part.name}" for part in plugins)
        raise NmtError(
            f"With the plug-ins {names}, decoding token by token differs from decoding a whole "
            f"sentence, by {error:.2g} in a log-probability. Only attention may mix tokens, the "
            "decoder's self-attention must be causal and get the KV cache, and nothing may be "
            "random in eval mode."
        )


def terms_that_are_means(
    runner: Runner, model: Transformer, dtype: torch.dtype, usual: GlobalBatch
) -> list[str]:
    """Try the terms on the shortest pairs, and name those that do not grow with the batch."""
    if not (runner.terms.by_name or model.has_plugins):
        return []
    shortest = usual.rows[np.argsort(np.maximum(*usual.lengths), kind="stable")[:3]]

    def terms_of(repeats: int) -> dict[str, float]:
        batch = dataclasses.replace(usual, rows=np.tile(shortest, repeats)).on(model.device)
        runner.seed(0)
        with mixed_precision(model.device, dtype):
            output = batch.through(model)
        terms = output.terms | runner.terms(output, batch)
        return {name: abs(float(value)) for name, value in terms.items()}

    with torch.no_grad(), without_dropout(model, runner.terms):
        once, repeated = terms_of(1), terms_of(_REPEATS)
    # A name that the log has already is refused here, or it would seem to be a fast route's fault.
    first = dataclasses.replace(usual, rows=shortest).on(model.device)
    with torch.no_grad():
        runner.forward(first, torch.ones((), device=model.device), 0)
    return [name for name in repeated if 0 < repeated[name] < once.get(name, 0) * _REPEATS / 4]


@contextlib.contextmanager
def buffers_kept(model: nn.Module) -> Iterator[None]:
    """Restore the buffers afterwards, so that trial passes do not alter a plug-in's statistics."""
    before = [buffer.clone() for buffer in model.buffers()]
    yield
    for buffer, value in zip(model.buffers(), before, strict=True):
        buffer.copy_(value)


@contextlib.contextmanager
def without_dropout(*models: nn.Module) -> Iterator[None]:
    for model in models:
        model.eval()
    try:
        yield
    finally:
        for model in models:
            model.train()
