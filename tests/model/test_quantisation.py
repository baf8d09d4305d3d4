"""Each fast path against the plain one, and what a step costs the host."""

import copy
import platform
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from nmt import Translator
from nmt.config.settings import SearchConfig
from nmt.model import quantisation
from nmt.model.devices import map_on_shared_cores
from nmt.progress import Reporter, Silent
from nmt.search.beam_search import search
from nmt.search.beams import Request
from tests.helpers import EOS, Operators, demo_lines, pack, random_model, random_sentences

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def pack_everything(monkeypatch):
    monkeypatch.setattr(quantisation, "SMALLEST_PACKED", 0)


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
        ("float32", quantisation.pack_float32, 0, 1e-5),
        ("int8", quantisation.pack_int8_fbgemm, 1e-4, 0.08),
        ("int8", quantisation.pack_int8_onednn, 1e-4, 0.08),
        ("bf16", None, 1e-4, 0.05),
        ("fp16", None, 1e-5, 0.01),
    ],
)
def test_a_fast_path_agrees_with_the_plain_one(monkeypatch, precision, packer, least, most):
    if packer and quantisation.kernel_error(packer) is None:
        if platform.machine() == "x86_64" and torch.__version__.startswith("2.13."):
            pytest.fail("the pinned PyTorch has this kernel, but it raised an error")
        pytest.skip("this PyTorch lacks the kernel")
    monkeypatch.setitem(quantisation.PACKERS, precision, [packer])
    with warnings.catch_warnings(action="error"):  # A kernel that fails its check is not used.
        assert least <= error_against_plain(precision, Reporter()) < most


def test_a_missing_kernel_falls_back(monkeypatch):
    monkeypatch.setitem(quantisation.PACKERS, "int8", [lambda *_: torch.ops.mkldnn.gone()])
    with pytest.warns(UserWarning, match="no int8 kernels"):
        assert error_against_plain("int8", Reporter()) == 0


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("fault", ["no bias", "slightly off"])
def test_a_wrong_kernel_is_named_and_not_used(monkeypatch, precision, fault):
    (sound, *_), off = quantisation.PACKERS[precision], {"float32": 1e-5, "int8": 0.02}[precision]

    def wrong(weight, bias):
        return sound(weight, None) if fault == "no bias" else sound(weight * (1 + off), bias)

    monkeypatch.setitem(quantisation.PACKERS, precision, [wrong])
    with pytest.warns(UserWarning) as caught:
        assert error_against_plain(precision, Reporter()) == 0
    assert "is wrong by" in str(caught[0].message)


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
    fast = quantisation.optimise_for_search(model, CPU, "float32", Silent())
    assert type(fast.encoder.layers[1].feed_forward.inner) is quantisation.PackedLinear
    torch.testing.assert_close(fast.logits(fast(*inputs)), expected)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_lower_precision_translates_nearly_alike(trained_original, precision):
    folder, lines = trained_original / "runs/mine/best", demo_lines("test.en")[:30]
    exact, rough = (
        Translator.load(folder, precision=p).translate(lines) for p in ("float32", precision)
    )
    assert sum(map(str.__eq__, exact, rough)) >= 24


@pytest.mark.parametrize("options", [{}, {"sampling": True, "top_p": 0.9}, {"no_repeat_ngram": 2}])
def test_a_step_reads_from_the_device_once_and_calls_few_operators(monkeypatch, options):
    model, reads = random_model(output_bias=True), []
    model.output_bias.data[EOS] = -50
    for name in ("cpu", "tolist"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, read=read: reads.append(1) or read(t))
    with Operators() as operators:
        search(
            [model],
            [Request([4] * 3), Request([5] * 9)],
            [0],
            SearchConfig(max_len_b=10, **options),
        )
    steps, layers = 9 + 10 + 1, 2
    assert len(reads) == steps and not Operators.WAITING & set(operators.calls)
    assert operators.calls.total() / steps < 70 + 60 * layers


def test_batches_side_by_side_each_get_a_share_of_the_cores_and_other_threads_keep_all():
    def count_here_and_in_a_new_thread(_item):
        assert "mkl_get_max_threads() : 4" not in torch.__config__.parallel_info()
        with ThreadPoolExecutor(1) as other:
            return torch.get_num_threads(), other.submit(torch.get_num_threads).result()

    torch.set_num_threads(4)
    try:
        assert set(map_on_shared_cores(count_here_and_in_a_new_thread, range(4))) == {(2, 4)}
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(1)
