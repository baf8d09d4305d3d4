"""Race the attention kernels alone, on the sentences of one update of the base model."""

import functools
import os
import statistics
import traceback
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.gpu_check.bench import Bench, is_refusal
from benchmarks.gpu_check.inputs import lengths_of_news
from nmt.config.sections.model import Architecture
from nmt.config.sections.train import TrainConfig
from nmt.errors import first_line
from nmt.model.attention_backends import FusedAttention, KeysValues, VariableLengthAttention
from nmt.model.layout import Layout
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.cuda_graphs import Recorder
from nmt.training.execution.checks import kernel_tolerance
from nmt.training.execution.plan import ATTENTION_KERNELS, PADDED

_TILES_AND_WARPS = [(32, 4), (32, 2), (32, 1), (16, 2), (16, 1), (64, 4)]
_KINDS = "encoder", "decoder", "cross"


class _Attentions:
    """These are the three attentions that an encoder layer and a decoder layer have."""

    def __init__(self, bench: Bench) -> None:
        self.shape, tokens = Architecture(**bench.scale.shape), bench.scale.tokens_per_update
        lengths = 1 + np.array(lengths_of_news(tokens))
        lengths = lengths[lengths.cumsum() <= tokens]
        # A translation is about as long as its source, and both sides have as many tokens.
        order = lengths.argsort()
        translated = lengths.copy()
        translated[order] = lengths[order][_swapped_nearby(len(order))]
        self.source, self.target = (Layout.of(each, bench.device) for each in (lengths, translated))
        random = torch.Generator().manual_seed(0)
        vectors = torch.randn(4, int(lengths.sum()), self.shape.d_model, generator=random)
        self.vectors = vectors.to(bench.device, bench.fastest_dtype)

    def results(
        self, backend: FusedAttention, backward: bool = True, dtype: torch.dtype | None = None
    ) -> list[Tensor]:
        *inputs, upstream = self.vectors.to(dtype or self.vectors.dtype)
        found = []
        for kind in _KINDS:
            own = self.source if kind == "encoder" else self.target
            seen = self.target if kind == "decoder" else self.source
            leaves = [each.detach().requires_grad_() for each in inputs]
            queries, keys, values = (
                backend.split_heads(each, layout, self.shape.heads, [self.shape.d_model])[0]
                for each, layout in zip(leaves, (own, seen, seen), strict=True)
            )
            mask = None if kind == "decoder" else backend.mask_of(seen)
            output = backend.attend(
                nn.Identity(), queries, own, KeysValues(keys, values, mask), 0.0
            )
            found.append(output.detach())
            if backward:
                # The thread that records a graph must run its backward pass too.
                with torch.autograd.set_multithreading_enabled(False):
                    found += torch.autograd.grad(output, leaves, upstream)
        return found


def _swapped_nearby(count: int) -> np.ndarray:
    """Return an order in which each index moves by up to about a tenth of `count`."""
    return (np.arange(count) + np.random.default_rng(0).uniform(0, count / 10, count)).argsort()


def _candidates(bench: Bench) -> dict[str, Callable[[], FusedAttention]]:
    def unpadded(name: str, **options: int) -> FusedAttention:
        kernel = functools.partial(ATTENTION_KERNELS[name](), **options)
        return VariableLengthAttention(TrainConfig.max_length, kernel)

    candidates = {PADDED: FusedAttention}
    candidates |= {name: functools.partial(unpadded, name) for name in ("flash", "efficient")}
    for tile, warps in _TILES_AND_WARPS if bench.is_on_gpu else _TILES_AND_WARPS[:1]:
        name = f"triton, tile={tile}, warps={warps}"
        candidates[name] = functools.partial(unpadded, "triton", tile=tile, warps=warps)
    return candidates


def _seconds(bench: Bench, work: Callable[[], object]) -> float:
    """Time `work`. A card replays it as a graph, so that the host's launches do not count."""
    work()
    replay = Recorder(bench.device)(work) if bench.is_on_gpu else work
    repeats = bench.scale.repeats
    rounds = (bench.timed(lambda: [replay() for _ in range(repeats)])[1] for _ in range(3))
    return statistics.median(rounds) / repeats


@without_cudnn_attention()
def run(bench: Bench) -> None:
    if not bench.is_on_gpu:
        os.environ["TRITON_INTERPRET"] = "1"
    bench.wait_until_together()  # The kernels are compiled as they are checked.
    attentions, sound = _Attentions(bench), {}
    exact = attentions.results(FusedAttention(), dtype=torch.float32)
    for name, make in _candidates(bench).items():
        try:
            found = attentions.results(backend := make())
            errors = [(a.float() - b).norm() / b.norm() for a, b in zip(found, exact, strict=True)]
            error = float(torch.stack(errors).max())
        except Exception as failure:
            traceback.print_exc()
            if is_refusal(reason := first_line(failure)):  # Not every card has every kernel.
                bench.report(f"Attention, {name}", "unavailable", reason[:150])
            else:
                bench.report_failure(f"Attention, {name}", reason[:150])
            continue
        if error < kernel_tolerance(bench.fastest_dtype):
            sound[name] = backend, error
        else:
            bench.report_failure(f"Attention, {name}", f"It is wrong by {error:.2%}.")
    exact = found = None

    bench.wait_until_alone()
    layers = attentions.shape.encoder_layers
    for name, (backend, error) in sound.items():
        both, forward = (
            1000
            * layers
            * _seconds(bench, functools.partial(attentions.results, backend, backward))
            for backward in (True, False)
        )
        bench.report(
            f"Attention, {name}",
            f"{both:.2f} ms an update",
            f"The forward pass takes {forward:.2f}.",
            milliseconds=both,
            forward_milliseconds=forward,
            error=error,
        )
