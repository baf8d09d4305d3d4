"""Each fast path against the plain one."""

import copy
import gc
import platform
import warnings

import pytest
import torch

from nmt import Translator
from nmt.model import products, quantisation
from nmt.model.folder import load_model
from nmt.progress import Reporter, Silent
from tests.helpers import demo_lines, pack, random_model, random_sentences

CPU = torch.device("cpu")
TENSORS = (torch.Tensor, torch.nn.Parameter)


@pytest.fixture(autouse=True)
def pack_everything(monkeypatch):
    monkeypatch.setattr(quantisation, "SMALLEST_REPLACED", {"float32": 0, "int8": 0})


@torch.no_grad()
def error_against_plain(precision, reporter):
    plain = random_model(output_bias=True, d_model=32)
    tuned = quantisation.optimise_for_search(copy.deepcopy(plain), CPU, precision, reporter)
    inputs = *pack(random_sentences([4, 9])), *pack(random_sentences([7, 3]))
    expected, found = (model.logits(model(*inputs)).float() for model in (plain, tuned))
    return float((found - expected).std() / expected.std())


@pytest.mark.parametrize(
    ("precision", "packer", "least", "most"),
    [
        ("float32", products.OneDnnLinear, 0, 1e-5),
        ("int8", products.FbgemmInt8Linear, 1e-4, 0.08),
        ("int8", products.OneDnnInt8Linear, 1e-4, 0.08),
        ("bf16", None, 1e-4, 0.05),
        ("fp16", None, 1e-5, 0.01),
    ],
)
def test_a_fast_path_agrees_with_the_plain_one(monkeypatch, precision, packer, least, most):
    if packer and quantisation.kernel_error(packer) is None:
        if platform.machine() == "x86_64" and torch.__version__.startswith("2.13."):
            pytest.fail("the pinned PyTorch has this kernel, but it raised an error")
        pytest.skip("this PyTorch lacks the kernel")
    monkeypatch.setattr(quantisation, "kernels_for", lambda _: [packer] if packer else [])
    with warnings.catch_warnings(action="error"):  # A kernel that fails its check is not used.
        assert least <= error_against_plain(precision, Reporter()) < most


def test_a_missing_kernel_falls_back(monkeypatch):
    monkeypatch.setattr(quantisation, "kernels_for", lambda _: [lambda *_: torch.ops.mkldnn.gone()])
    with pytest.warns(UserWarning, match="no int8 kernels"):
        assert error_against_plain("int8", Reporter()) == 0


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("fault", ["no bias", "slightly off"])
def test_a_wrong_kernel_is_named_and_not_used(monkeypatch, precision, fault):
    sound = {"float32": products.OneDnnLinear, "int8": products.FbgemmInt8Linear}[precision]
    off = {"float32": 1e-5, "int8": 0.02}[precision]

    def wrong(weight, bias):
        return sound(weight, None) if fault == "no bias" else sound(weight * (1 + off), bias)

    monkeypatch.setattr(quantisation, "kernels_for", lambda _: [wrong])
    with pytest.warns(UserWarning) as caught:
        assert error_against_plain(precision, Reporter()) == 0
    assert "is wrong by" in str(caught[0].message)


def test_a_subclass_keeps_its_forward_and_a_hook_its_effect(monkeypatch):
    monkeypatch.setattr(quantisation, "kernels_for", lambda _: [products.OneDnnLinear])

    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = random_model()
    model.encoder.layers[0].feed_forward.inner = Doubling(16, 24)
    model.decoder.layers[1].feed_forward.output.register_forward_hook(lambda _, __, y: -y)
    inputs = *pack(random_sentences([4, 9])), *pack(random_sentences([7, 3]))
    with torch.no_grad():
        expected = model.logits(model(*inputs))
    fast = quantisation.optimise_for_search(model, CPU, "float32", Silent())
    assert type(fast.encoder.layers[1].feed_forward.inner) is products.OneDnnLinear
    torch.testing.assert_close(fast.logits(fast(*inputs)), expected)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_lower_precision_translates_nearly_alike(trained_original, precision):
    folder, lines = trained_original / "runs/mine/best", demo_lines("test.en")[:30]
    exact, rough = (
        Translator.load(folder, precision=p).translate(lines) for p in ("float32", precision)
    )
    assert sum(map(str.__eq__, exact, rough)) >= 24


@pytest.mark.parametrize("kind", [products.FbgemmInt8Linear, products.OneDnnInt8Linear])
def test_an_int8_row_does_not_depend_on_the_other_rows(kind):
    torch.manual_seed(0)
    layer, x = kind(torch.randn(24, 32), torch.randn(24)), torch.randn(3, 32)
    x[1] *= 100
    x[2] = 0
    assert layer(x).equal(torch.cat([layer(row[None]) for row in x]))
    assert layer(x)[2].equal(layer.bias)


@pytest.mark.parametrize("kernels", [[], [products.OneDnnLinear]])
def test_a_loaded_model_holds_each_matrix_once(trained_original, monkeypatch, kernels):
    monkeypatch.setattr(quantisation, "kernels_for", lambda _: kernels)
    folder = trained_original / "runs/mine/best"
    stored = sum(tensor.numel() for tensor in load_model(folder).parameters() if tensor.dim() == 2)
    gc.collect()
    before = {id(each): each for each in gc.get_objects() if type(each) in TENSORS}
    translator = Translator.load(folder)
    gc.collect()
    new = [each for each in gc.get_objects() if type(each) in TENSORS and id(each) not in before]
    positions = translator.models[0].config.architecture.max_positions
    matrices = {
        id(each) if each.is_mkldnn else each.untyped_storage().data_ptr(): each.numel()
        for each in new
        if each.dim() == 2 and len(each) not in (positions, 512)  # Nor a KV cache.
    }
    assert sum(matrices.values()) == stored


def test_a_gpus_output_layer_is_aligned_and_shares_its_matrix():
    model, states = random_model(output_bias=True).requires_grad_(False), torch.randn(5, 16)
    expected = model.logits(states)
    model.output_layer = quantisation.AlignedOutput(model)
    torch.testing.assert_close(model.logits(states), expected)
    assert model.output_layer.padded.shape == (64, 16)
    assert model.source_weight.data_ptr() == model.output_layer.padded.data_ptr()
