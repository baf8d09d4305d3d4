"""These tests compare packed and half-precision models with the plain one."""

import copy

import pytest
import torch

from nmt import Translator
from nmt.model import quantisation
from nmt.model.packing import PackedLinear
from tests.helpers import demo_lines, pack, random_model, random_sentences

CPU = torch.device("cpu")


@torch.no_grad()
def error_against_plain(precision):
    plain = random_model(output_bias=True, d_model=32)
    tuned = quantisation.optimise_for_search(copy.deepcopy(plain), CPU, precision)
    inputs = *pack(random_sentences([4, 9])), *pack(random_sentences([7, 3]))
    expected, found = (model.logits(model(*inputs)).float() for model in (plain, tuned))
    return float((found - expected).std() / expected.std())


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float32", 0, 1e-5), ("int8", 1e-4, 0.08), ("bf16", 1e-4, 0.05), ("fp16", 1e-5, 0.01)],
)
def test_a_fast_path_agrees_with_the_plain_one(precision, least, most):
    assert least <= error_against_plain(precision) < most


def test_a_subclass_keeps_its_forward_and_a_hook_its_effect():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = random_model()
    model.encoder.layers[0].feed_forward.inner = Doubling(16, 24)
    model.decoder.layers[1].feed_forward.output.register_forward_hook(lambda _, __, y: -y)
    inputs = *pack(random_sentences([4, 9])), *pack(random_sentences([7, 3]))
    with torch.no_grad():
        expected = model.logits(model(*inputs))
    fast = quantisation.optimise_for_search(model, CPU, "float32")
    assert type(fast.encoder.layers[1].feed_forward.inner) is PackedLinear
    torch.testing.assert_close(fast.logits(fast(*inputs)), expected)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_lower_precision_translates_nearly_alike(trained_original, precision):
    folder, lines = trained_original / "runs/mine/best", demo_lines("test.en")[:30]
    exact, rough = (
        Translator.load(folder, precision=p).translate(lines) for p in ("float32", precision)
    )
    assert sum(map(str.__eq__, exact, rough)) >= 24


@pytest.mark.parametrize(("precision", "size"), [("float32", 4), ("int8", 1)])
def test_a_loaded_model_holds_each_matrix_once_and_only_packed(precision, size):
    model = random_model(vocab_size=640, d_model=256, d_ff=512)
    stored = sum(each.numel() for each in model.parameters() if each.dim() == 2)
    quantisation.optimise_for_search(model, CPU, precision)
    assert not any(each.numel() for each in model.parameters() if each.dim() == 2)
    assert model.output_layer.matrices.values.nbytes == pytest.approx(size * stored, rel=0.06)


def test_a_gpus_output_layer_is_aligned_and_shares_its_matrix():
    model, states = random_model(output_bias=True).requires_grad_(False), torch.randn(5, 16)
    expected = model.logits(states)
    model.output_layer = quantisation.AlignedOutput(model)
    torch.testing.assert_close(model.logits(states), expected)
    assert model.output_layer.padded.shape == (64, 16)
    assert model.source_weight.data_ptr() == model.output_layer.padded.data_ptr()
