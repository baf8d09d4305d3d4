"""Each fast path against the plain one, and what a step costs the host."""

import copy

import pytest
import torch

from nmt import Translator
from nmt.config import SearchConfig
from nmt.decoding import tuning
from nmt.decoding.beams import Request
from nmt.decoding.search import search
from nmt.progress import Reporter, Silent
from tests.helpers import EOS, Operators, demo_lines, pack, random_model, random_sentences

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def pack_everything(monkeypatch):
    monkeypatch.setattr(tuning, "SMALLEST_PACKED", 0)


@torch.no_grad()
def error_against_plain(precision, reporter):
    plain = random_model(output_bias=True, d_model=32)
    tuned = tuning.tune_for_search(copy.deepcopy(plain), CPU, precision, reporter)
    inputs = *pack(random_sentences([4, 9])), *pack(random_sentences([7, 3]))
    expected, found = (model.logits(model(*inputs)).float() for model in (plain, tuned))
    return float((found - expected).std() / expected.std())


@pytest.mark.parametrize(
    ("precision", "packer", "least", "most"),
    [
        ("float32", tuning.pack_float32, 0, 1e-5),
        ("int8", tuning.pack_int8_fbgemm, 1e-4, 0.08),
        ("int8", tuning.pack_int8_onednn, 1e-4, 0.08),
        ("bf16", None, 1e-4, 0.05),
        ("fp16", None, 1e-5, 0.01),
    ],
)
def test_a_fast_path_agrees_with_the_plain_one(monkeypatch, precision, packer, least, most):
    if packer and not tuning.works(packer):
        pytest.skip("this PyTorch lacks the kernel")
    monkeypatch.setitem(tuning.PACKERS, precision, [packer])
    assert least <= error_against_plain(precision, Silent()) < most


def test_a_missing_kernel_falls_back(monkeypatch):
    monkeypatch.setitem(tuning.PACKERS, "int8", [lambda *_: torch.ops.mkldnn.gone()])
    with pytest.warns(UserWarning, match="no int8 kernels"):
        assert error_against_plain("int8", Reporter()) == 0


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


def test_batches_side_by_side_give_the_same_and_leave_the_thread_count(trained_original):
    translator, lines = (
        Translator.load(trained_original / "runs/mine/best"),
        demo_lines("test.en")[:30],
    )
    expected = translator.translate(lines, batch_size=4)
    torch.set_num_threads(2)
    try:
        assert translator.translate(lines, batch_size=4) == expected
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
