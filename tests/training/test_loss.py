import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.training import fused_loss
from nmt.training.fused_loss import OutputWeights, negative_log_likelihood
from tests.helpers import Operators


def fused_cross_entropy(states, weight, bias, *rest):
    loss, sums = fused_loss.fused_loss(states[None], OutputWeights(weight, bias, weight), *rest)
    return loss, sums[:2]


def inputs(with_bias=True):
    torch.manual_seed(0)
    states, weight = torch.randn(37, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True)
    bias = torch.randn(50, requires_grad=True) if with_bias else None
    return states, weight, bias, torch.randint(50, (37,))


@pytest.mark.parametrize("rows", [1, 10, 100])
@pytest.mark.parametrize(("smoothing", "with_bias"), [(0.0, False), (0.1, False), (0.3, True)])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_the_chunked_loss_equals_cross_entropy(
    monkeypatch, rows, smoothing, with_bias, as_on_a_gpu
):
    # On a GPU, the output layer gets filler rows.
    monkeypatch.setattr(torch.Tensor, "is_cpu", not as_on_a_gpu, raising=False)
    monkeypatch.setattr(fused_loss, "_CHUNK_ELEMENTS", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(fused_loss, "_MIN_CHUNK_ROWS", rows)
    states, weight, bias, targets = inputs(with_bias)
    leaves = [tensor for tensor in (states, weight, bias) if tensor is not None]
    logits = F.linear(states, weight, bias)
    expected = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
    nll = F.cross_entropy(logits, targets, reduction="sum")

    loss, sums = fused_cross_entropy(states, weight, bias, targets, smoothing, torch.tensor(0.25))
    assert_close(loss, 0.25 * expected)
    assert_close(sums, torch.stack([expected, nll]))
    assert_close(torch.autograd.grad(2 * loss, leaves), torch.autograd.grad(expected / 2, leaves))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_mixed_precision_the_loss_and_gradients_stay_float32(dtype):
    states, weight, bias, targets = inputs()
    results = []
    for each in (dtype, torch.float32):
        loss, _ = fused_cross_entropy(states, weight, bias, targets, 0.1, torch.tensor(0.5), each)
        results.append((loss, *torch.autograd.grad(loss, [states, weight, bias])))
    assert_close(*results, atol=0.08, rtol=0.02)
    assert not torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize("passes", [1, 2])
def test_a_frozen_table_in_bf16_gives_its_new_rows_their_gradient_in_float32(passes):
    states, weight, _, targets = inputs()
    table, results = weight.detach().bfloat16(), []
    for frozen in (table, table.float()):
        rows = frozen[-3:].float().requires_grad_()
        arguments = targets, 0.1, torch.tensor(1.0), torch.bfloat16
        stacked, output = states.expand(passes, -1, -1), OutputWeights(frozen, None, rows)
        loss, sums = fused_loss.fused_loss(stacked, output, *arguments)
        results.append((sums, *torch.autograd.grad(loss, [states, rows])))
    assert_close(*results)


@pytest.mark.parametrize(("dtype", "passes"), [(torch.bfloat16, 1), (torch.float16, 2)])
def test_few_operators_read_all_the_logits(dtype, passes):
    class WholePasses(Operators):
        def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
            if getattr(args[0], "shape", None) == (37, 50) and not operator.is_view:
                self.calls[operator.overloadpacket.__name__] += 1
            return operator(*args, **kwargs or {})

    states, weight, _, targets = inputs()
    with WholePasses() as operators:
        fused_cross_entropy(states, weight, None, targets, 0.1, torch.tensor(1.0), dtype)
    # The others touch one entry a row, are products, or are a cast that a GPU's softmax includes.
    whole = set(operators.calls) - {"gather", "index_put_", "mm", "_to_copy"}
    assert sum(operators.calls[name] for name in whole) == passes


def test_the_validation_loss_is_exact_for_a_hopeless_token():
    states, weight, bias, targets = inputs()
    expected = F.cross_entropy(F.linear(100 * states, weight, bias), targets, reduction="sum")
    assert_close(negative_log_likelihood(100 * states, weight, bias, targets), expected)
    assert expected > 37 * 200
