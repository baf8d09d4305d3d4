"""These tests compare the decoding kernels with references, on a card or in Triton's interpreter.

The interpreter must be chosen before Triton is imported, so `test_decoding_kernels.py` runs this
file in a process of its own.
"""

import dataclasses
import math
import os

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.config.sections.search import SearchConfig
from nmt.kernels.cuda.cache_attention import attend
from nmt.kernels.cuda.residual_norm import add_and_norm
from nmt.model.config import TokenConfig
from nmt.progress import Reporter
from nmt.search import autotuning, cuda_graphs, trial_step
from nmt.search.beam_search import stopping_for
from nmt.search.beams import Beams, Request, Sentence
from nmt.search.bookkeeping import Moves
from nmt.search.decoder import Decoder
from nmt.search.logits_processors import LogitsProcessors
from nmt.search.triton_step import TritonStep, fused_top_k
from tests.search.gpu_routes import SHAPES, assert_searches_like_the_plain_decoder, model_for_a_gpu

DEVICE = torch.device("cpu" if os.environ.get("TRITON_INTERPRET") else "cuda")
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3}
if DEVICE.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0):
    TOLERANCES[torch.bfloat16] = 3e-2
in_each_precision = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


@pytest.fixture(autouse=True)
def seeded_and_without_graphs_on_a_cpu(monkeypatch):
    torch.manual_seed(0)
    if DEVICE.type == "cpu":  # No stand-in can record Triton's launches, so they are repeated.
        monkeypatch.setattr(cuda_graphs, "Recorder", Repeater)


class Repeater:
    def __init__(self, _device):
        self.start_anew = lambda: None

    def __call__(self, work):
        return work


def random(*shape, dtype):
    return torch.randn(shape).to(DEVICE, dtype)


@in_each_precision
@pytest.mark.parametrize(
    ("heads", "d", "extends", "has_bias"),
    [(2, 64, True, True), (3, 12, True, False), (2, 64, False, False), (1, 130, False, True)],
)
def test_attention_over_listed_entries(dtype, heads, d, extends, has_bias):
    lengths, width = [1, 16, 17, 40], 48
    entries = torch.randperm(4 * width).view(4, width).to(DEVICE)
    entries[2, :15] = entries[1, :15]  # These two rows have the same ancestors.
    table, before = (
        random(4 * width, 2 * heads * d, dtype=dtype),
        torch.tensor(lengths) - 1 * extends,
    )
    for row, length in enumerate(before.tolist()):
        table[entries[row, length:]] = math.nan
    projected = 2 * random(4, (3 if extends else 1) * heads * d, dtype=dtype)
    bias = random(4, width, heads, dtype=dtype) * has_bias
    expected_table = table.clone()
    if extends:
        expected_table[entries[range(4), before]] = projected[:, heads * d :]

    found = attend(projected, table, entries, before.to(DEVICE), heads, bias if has_bias else None)
    assert_close(table, expected_table, rtol=0, atol=0, equal_nan=True)
    for row, length in enumerate(lengths):
        keys, values = table[entries[row, :length]].float().view(-1, 2, heads, d).unbind(1)
        scores = (keys * projected[row, : heads * d].view(heads, d)).sum(2) / math.sqrt(d)
        expected = ((scores + bias[row, :length]).softmax(0)[..., None] * values).sum(0).flatten()
        assert_close(found[row].float(), expected, atol=TOLERANCES[dtype], rtol=TOLERANCES[dtype])


@in_each_precision
@pytest.mark.parametrize(("width", "centres", "pre_norm"), [(512, 1, 0), (24, 1, 1), (1100, 0, 1)])
def test_residual_sum_and_norm(dtype, width, centres, pre_norm):
    x, y = 300 * random(2, 3, width, dtype=dtype) + 100  # Their squares would overflow in fp16.
    gain, bias = random(2, width, dtype=dtype)
    stream, normed = add_and_norm(x, y, gain, bias if centres else None, 1e-5, bool(pre_norm))
    sums = x.float() + y.float()
    expected = F.rms_norm(sums, [width], gain.float(), 1e-5)
    if centres:
        expected = F.layer_norm(sums, [width], gain.float(), bias.float(), 1e-5)
    close = {"atol": TOLERANCES[dtype], "rtol": TOLERANCES[dtype]}
    assert_close(normed.float(), expected, **close)
    assert_close(stream.float(), sums if pre_norm else expected, **close)


def beams_under_way():
    """Make beams at their first, second and sixth steps, with prefixes, repeats and limits."""

    def after(path, *sentences):
        count, limits = len(sentences), np.array([limit for _, limit in sentences])
        own = [Sentence(0, Request([], prefix)) for prefix, _ in sentences]
        beams = Beams.start(own, limits, np.zeros((count, 1)), 1)
        zeros = np.zeros((count, 1), np.int64)
        for token in path:
            moves = Moves(zeros, zeros, zeros + token, zeros - math.inf)
            beams.make_moves(moves, stopping_for(SearchConfig()))
        return beams

    early = Beams.join(after([], ([], 9), ([1], 9)), after([8], ([], 9), ([8, 1], 9)))
    return Beams.join(early, after([7, 8, 7, 9, 7], ([], 9), ([], 5)))


@pytest.mark.parametrize(
    ("size", "eos", "dtype", "more"),
    [
        (11, 0, torch.float32, {"forced_end_is_free": True}),
        (2500, 3, torch.float16, {"renormalise": True}),
        (2048, 2047, list(TOLERANCES)[-1], {"language_tokens": "both_sides"}),
    ],
)
def test_fused_top_k_equals_softmax_then_the_processors_then_top_k(size, eos, dtype, more):
    beams, tokens = beams_under_way(), TokenConfig(size, size, 1, 2, eos, None, **more)
    processors = LogitsProcessors([1, 5], eos, SearchConfig(no_repeat_ngram=2), tokens, DEVICE)
    padded = random(6, size + -size % 64, dtype=dtype).round(
        decimals=1
    )  # Rounding makes many ties.
    padded[:, size:] = math.nan
    logits = padded[:, :size]
    logits[:, [eos, 1, 5, 8, 9]] += 6
    logits[2, [4, 6, size - 2]] = 20
    expected = logits.log_softmax(1, dtype=torch.float32)
    processors(expected, beams, beams.live())

    gains, ids = fused_top_k(logits, processors, beams, beams.live(), 9)
    best, best_ids = (each[:, :9] for each in expected.sort(dim=1, descending=True, stable=True))
    assert_close(gains, best, atol=1e-4, rtol=1e-5)
    exists = best.isfinite()
    assert ids[exists].tolist() == best_ids[exists].tolist() and eos not in ids[~exists]

    logits[0, 4], logits[2], logits[4, 6] = math.nan, math.nan, math.inf
    gains, ids = fused_top_k(logits, processors, beams, beams.live(), 2)
    assert not gains[[0, 2, 4]].isfinite().any() and 0 <= ids.min() <= ids.max() < size


def on_triton(name):
    model = model_for_a_gpu(DEVICE, **SHAPES[name] | {"decoder_layers": 2})
    return Decoder.plain([model], lambda *_: TritonStep(model)).with_graphs()


@pytest.mark.parametrize("name", SHAPES)
def test_the_step_equals_a_pass_over_whole_sentences(name):
    assert on_triton(name).stepwise_error() < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("t5", "beam"), ("paper", "repeats"), ("paper", "diverse")]
)
def test_a_search_on_all_kernels_equals_the_plain_one(name, options):
    decoder = dataclasses.replace(on_triton(name), fused_top_k=fused_top_k)
    assert_searches_like_the_plain_decoder(decoder, options, 3, batch_size=2, max_len_a=1)


@pytest.mark.slow
def test_all_routes_pass_the_checks_of_the_race(monkeypatch):
    monkeypatch.setattr(autotuning, "free_memory", lambda _: 1 << 18)
    monkeypatch.setattr(trial_step.TrialStep, "seconds", lambda own: 9 - speed(own.state))

    def speed(state):
        return bool(state.fused_top_k) + isinstance(state.steps[0], TritonStep)

    model = model_for_a_gpu(DEVICE, torch.float16, **SHAPES["t5"])
    trials = autotuning.race(Decoder.plain([model]), Reporter()).trials
    assert [each.failure for each in trials] == [None] * 4
    assert trials[-1].is_picked and trials[-1].route == "Triton in graphs, fused top-k"
