import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.training.criteria import fused_cross_entropy


def inputs(with_bias=True):
    torch.manual_seed(0)
    states, weight = torch.randn(37, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True)
    bias = torch.randn(50, requires_grad=True) if with_bias else None
    return states, weight, bias, torch.randint(50, (37,))


@pytest.mark.parametrize("rows", [1, 10, None])
@pytest.mark.parametrize(("smoothing", "with_bias"), [(0.0, False), (0.1, False), (0.3, True)])
def test_the_chunked_loss_equals_cross_entropy(rows, smoothing, with_bias):
    states, weight, bias, targets = inputs(with_bias)
    leaves = [tensor for tensor in (states, weight, bias) if tensor is not None]
    logits = F.linear(states, weight, bias)
    expected = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
    nll = F.cross_entropy(logits, targets, reduction="sum")

    loss, sums = fused_cross_entropy(
        states, weight, bias, targets, smoothing, torch.tensor(0.25), rows
    )
    assert_close(loss, 0.25 * expected)
    assert_close(sums, torch.stack([expected, nll]))
    assert_close(torch.autograd.grad(2 * loss, leaves), torch.autograd.grad(expected / 2, leaves))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_mixed_precision_the_loss_and_gradients_stay_float32(dtype):
    states, weight, bias, targets = inputs()
    results = []
    for enabled in (True, False):
        with torch.autocast("cpu", dtype, enabled=enabled):
            loss, _ = fused_cross_entropy(states, weight, bias, targets, 0.1, torch.tensor(1.0), 10)
        results.append((loss, *torch.autograd.grad(loss, [states, weight, bias])))
    assert_close(*results, atol=0.08, rtol=0.02)
    assert not torch.equal(results[0][1], results[1][1])
