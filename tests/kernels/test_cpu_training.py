"""These tests compare the CPU's training kernels with PyTorch, forward and backward."""

import contextlib

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.kernels.cpu import openmp
from nmt.kernels.cpu.cross_entropy import softmax_less_gold
from nmt.kernels.cpu.matmul import linear, matmul
from nmt.kernels.cpu.residual_norm import Norm, residual_norm
from nmt.kernels.cpu.sentence_attention import sentence_attention
from nmt.training.loss_gradients import of_cross_entropy
from tests.kernels.processes import other_builds, python, run_in_build
from tests.training.updates import masked

THREADS = st.sampled_from([1, 2, 3, 6])
few = settings(max_examples=40)


@contextlib.contextmanager
def on_threads(count):
    """Make the kernels share even the smallest work among `count` threads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openmp, "_LEAST_TO_SHARE", 0)
        patch.setattr(torch, "get_num_threads", lambda: count)
        yield


def with_gradients(function, *inputs):
    """List the outputs, and the gradients of a fixed random mixture of them."""
    leaves = [None if each is None else each.detach().requires_grad_() for each in inputs]
    outputs, random = function(*leaves), torch.Generator().manual_seed(1)
    total = sum((each * torch.randn(each.shape, generator=random)).sum() for each in outputs)
    return [*outputs, *torch.autograd.grad(total, [each for each in leaves if each is not None])]


def assert_same_on_threads(count, compute):
    torch.manual_seed(0)
    alone = compute()
    torch.manual_seed(0)
    with on_threads(count):
        assert_close(compute(), alone, rtol=0, atol=0)
    return alone


def laid_out(layout, rows, columns):
    return {
        "rows": lambda: torch.randn(rows, columns + 3)[:, 1:-2],
        "columns": lambda: torch.randn(columns, rows + 1).T[1:],
        "neither": lambda: torch.randn(rows, columns, 2)[..., 1],
        "one value": lambda: torch.randn(()).expand(rows, columns),
    }[layout]()


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 300), st.integers(1, 150)),
    st.tuples(*[st.sampled_from(["rows", "columns", "neither", "one value"])] * 2),
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.sampled_from(["nothing", "bias", "itself"]),
    THREADS,
)
@example((1100, 531, 70), ("columns", "rows"), torch.bfloat16, "itself", 2)
@example((600, 259, 700), ("rows", "columns"), torch.float32, "bias", 4)
def test_a_product_equals_pytorchs(shape, layouts, dtype, added, threads):
    torch.manual_seed(0)
    left, right = laid_out(layouts[0], *shape[:2]), laid_out(layouts[1], *shape[1:])
    addend = {"bias": torch.randn(shape[2]), "itself": torch.randn(shape[::2])}.get(added)

    def compute():
        out = addend.clone() if added == "itself" else None
        return matmul(left, right, addend if out is None else out, out, dtype)

    expected = left.to(dtype).double() @ right.to(dtype).double()
    expected += 0 if addend is None else addend
    found = assert_same_on_threads(threads, compute)
    assert_close(found, expected.float(), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_product_passes_on_what_is_not_finite_and_only_in_its_row(dtype, bad):
    left = torch.ones(7, 33)
    left[5, 32] = bad
    is_finite = matmul(left, torch.ones(33, 5), dtype=dtype).isfinite()
    assert is_finite.sum(1).tolist() == [5, 5, 5, 5, 5, 0, 5]


@few
@given(st.integers(1, 30), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_a_linear_layer_equals_pytorchs(rows, inputs, outputs, has_bias):
    torch.manual_seed(0)
    bias = torch.randn(outputs) if has_bias else None
    leaves = torch.randn(rows, inputs), torch.randn(outputs, inputs), bias
    found = with_gradients(lambda *own: [linear(*own, torch.float32)], *leaves)
    assert_close(found, with_gradients(lambda *own: [F.linear(*own)], *leaves), atol=5e-5, rtol=0)


@given(st.integers(1, 9), st.integers(1, 100), st.sampled_from([1, 40]), THREADS)
def test_cross_entropy_equals_pytorchs(rows, size, spread, threads):
    torch.manual_seed(0)
    logits, gold = spread * torch.randn(rows, size) - 200, torch.randint(size, (rows,))
    found = assert_same_on_threads(threads, lambda: softmax_less_gold(logits.clone(), gold, 0.1))
    expected = of_cross_entropy(logits, gold, 0.1, None)
    assert_close(found[1], expected[1], atol=1e-6, rtol=1e-4)
    assert_close(found[0], expected[0], atol=1e-37, rtol=1e-4)


def offsets_of(lengths):
    return torch.tensor(np.append(0, np.cumsum(lengths)), dtype=torch.int32)


@few
@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 40),
    st.booleans(),
    st.booleans(),
    THREADS,
)
def test_attention_equals_pytorchs(lengths, heads, d, is_causal, is_joined, threads):
    torch.manual_seed(0)
    own, other = (offsets_of(side) for side in zip(*lengths, strict=True))
    other = own if is_causal else other
    inputs = 2 * torch.randn(own[-1], heads, d), torch.randn(other[-1], 2 * heads, d)

    def results(kernel):
        def attend(queries, both):
            parts = [both] * 2 if is_joined and kernel is not masked else both.chunk(2, 1)
            return [kernel(queries, *parts, own, other, 40, is_causal, 0.0, None)]

        return with_gradients(attend, *inputs)

    found = assert_same_on_threads(threads, lambda: results(sentence_attention))
    assert_close(found, results(masked), atol=5e-5, rtol=1e-4)


def test_attention_drops_the_same_weights_in_both_directions():
    torch.manual_seed(0)
    offsets, queries, keys = offsets_of([21] * 6), *torch.randn(2, 126, 2, 21)

    def attend(*inputs):
        torch.manual_seed(1)
        return [sentence_attention(*inputs, offsets, offsets, 21, False, 0.3, None)]

    def by_head(flat):
        return flat.view(6, 21, 2, 21).transpose(1, 2)

    # With these values, the output is the weights.
    is_kept = by_head(attend(queries, keys, torch.eye(21).repeat(6, 2).view(126, 2, 21))[0]) > 0
    assert is_kept.float().mean() == pytest.approx(0.7, abs=0.02)
    assert len(is_kept.flatten(0, 2).unique(dim=0)) > 0.95 * 6 * 2 * 21

    def plain(queries, keys, values):
        weights = (by_head(queries) @ by_head(keys).mT / 21**0.5).softmax(-1) * is_kept / 0.7
        return [(weights @ by_head(values)).transpose(1, 2).flatten(0, 1)]

    inputs = queries, keys, torch.randn(126, 2, 21)
    found = assert_same_on_threads(3, lambda: with_gradients(attend, *inputs))
    assert_close(found, with_gradients(plain, *inputs), atol=2e-5, rtol=1e-4)


@given(
    st.integers(1, 200),
    st.integers(3, 70),
    st.sampled_from(["x", "branch", "both"]),
    st.sampled_from([0.0, 0.3]),
    st.sampled_from([None, "layer_norm", "rms_norm"]),
    THREADS,
)
def test_dropout_residual_and_norm_equal_pytorchs(rows, width, given, rate, norm, threads):
    torch.manual_seed(0)
    x = None if given == "branch" else torch.randn(rows, width) + 3
    branch = None if given == "x" else torch.randn(width, rows).T
    gain = torch.randn(width) if norm else None
    bias = torch.randn(width) if norm == "layer_norm" else None
    torch.manual_seed(0)
    mask = (residual_norm(None, torch.ones(rows, width), rate)[0] > 0) / (1 - rate)

    def fused(x, branch, gain, bias):
        own = Norm(gain, bias, 0.01, norm == "layer_norm") if norm else None
        return residual_norm(x, branch, rate, own)[: 2 if norm else 1]

    def plain(x, branch, gain, bias):
        total = (0 if x is None else x) + (0 if branch is None else branch * mask)
        if norm == "layer_norm":
            return total, F.layer_norm(total, [width], gain, bias, 0.01)
        return (total, F.rms_norm(total, [width], gain, 0.01)) if norm else (total,)

    found = assert_same_on_threads(threads, lambda: with_gradients(fused, x, branch, gain, bias))
    assert_close(found, with_gradients(plain, x, branch, gain, bias), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_dropout_has_its_rate_and_no_pattern(rate):
    torch.manual_seed(0)
    first, second = (residual_norm(None, torch.ones(8192, 32), rate)[0] for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    deviation = (rate * (1 - rate) / 8192) ** 0.5
    assert ((first == 0).float().mean(0) - rate).abs().max() < 4.5 * deviation
    assert abs((first == 0).float().mean() - rate) < 4 * deviation / 32**0.5
    # A column is independent of the others, of the row before it, and of the next call's.
    columns = torch.cat([first, first.roll(1, 0), second], dim=1)
    assert torch.corrcoef(columns.T).triu(1).abs().max() < 0.07


def test_shapes_that_do_not_fit_are_refused():
    x, heads = torch.ones(4, 3), torch.ones(4, 1, 3)

    def attend(values, *lengths):
        offsets = map(offsets_of, lengths)
        return sentence_attention(heads, heads + 1, values, *offsets, 9, False, 0.0, None)

    for attempt in (
        lambda: matmul(x, x),
        lambda: matmul(x, x.T, out=torch.ones(4, 3)),
        lambda: matmul(x, x.T, torch.ones(3)),
        lambda: matmul(x.double(), x.T),
        lambda: matmul(x, x.T, dtype=torch.float16),
        lambda: softmax_less_gold(x, torch.tensor([0, 1, 2, 3]), 0.1),
        lambda: softmax_less_gold(x, torch.tensor([0, 1, 2]), 0.1),
        lambda: residual_norm(x, x[1:]),
        lambda: residual_norm(x, x, norm=Norm(torch.ones(2), None, 0.1, True)),
        lambda: attend(heads[1:], [4], [4]),
        lambda: attend(heads + 2, [5], [4]),
        lambda: attend(heads + 2, [2, 2], [4]),
        lambda: attend(heads + 2, [2, 2], [5, -1]),
    ):
        with pytest.raises((ValueError, RuntimeError)):
            attempt()


@pytest.mark.slow
@other_builds
def test_all_of_this_holds_for_other_builds(variables):
    assert " passed" in run_in_build(__file__, variables)


OUT_OF_BOUNDS = """
import torch
from nmt.kernels.cpu import matmul
whole = matmul.view_of
matmul.view_of = lambda matrix: whole(matrix)._replace(start=1)
torch.set_num_threads(2)
try:
    matmul.matmul(torch.ones(300, 300), torch.ones(300, 300))
except IndexError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_check_of_bounds_that_fails_in_a_thread_is_raised():
    assert "left an array's bounds" in python("-c", OUT_OF_BOUNDS, NUMBA_BOUNDSCHECK="1")


def test_rounding_to_bf16_keeps_a_nan_whose_bits_are_all_set():
    left = torch.ones(1, 32)
    left.view(torch.int32)[0, 5] = 0x7FFFFFFF
    assert matmul(left, torch.ones(32, 3), dtype=torch.bfloat16).isnan().all()
