import itertools

import pytest
import torch
from torch.testing import assert_close

from nmt.config.sections.search import SearchConfig
from nmt.search.beams import Request
from nmt.search.top_k import top_k
from tests.helpers import EOS, random_model, random_sentences
from tests.search.common import full_log_probs
from tests.search.common import search as search_requests


def search(model, sources, **settings):
    requests = [Request(source[:-1]) for source in sources]
    return [found[0] for found in search_requests([model], requests, SearchConfig(**settings))]


@pytest.mark.parametrize(
    ("kind", "alpha"), [("gnmt", 0.6), ("gnmt", 0), ("gnmt", 3), ("power", 1), ("power", -0.5)]
)
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_equals_exhaustive_search(kind, alpha, seed):
    model = random_model(vocab_size=7, seed=seed, tie_embeddings="none")
    sources = random_sentences([2, 4, 3], vocab_size=7, seed=seed)
    found = search(model, sources, beam=324, length_penalty=kind, lenpen=alpha, max_len_b=2)
    for source, hypothesis in zip(sources, found, strict=True):
        lengths = range(1, len(source) - 1 + 2 + 1)
        targets = [[*t, EOS] for n in lengths for t in itertools.product([4, 5, 6], repeat=n)]
        scores = [
            log_probs[range(len(target)), target].sum().item()
            / ((5 + len(target)) / 6 if kind == "gnmt" else len(target)) ** alpha
            for target, log_probs in zip(
                targets, full_log_probs(model, source, targets), strict=True
            )
        ]
        assert hypothesis.score == pytest.approx(max(scores), abs=1e-4)
        assert [*hypothesis.ids, EOS] == targets[scores.index(max(scores))]


def plain_search(model, source, beam, limit, stop_at=None):
    """Search one sentence with lists and no cache. Without `stop_at`, run to the limit."""
    live, finished = [(0.0, [])], []
    for step in range(limit + 1):
        rows = full_log_probs(model, source, [[*path, EOS] for _, path in live])
        allowed = [EOS] if step == limit else range(EOS if step else EOS + 1, rows[0].size(1))
        moves = [
            (total + row[-1, token].item(), [*path, token])
            for (total, path), row in zip(live, rows, strict=True)
            for token in allowed
        ]
        moves.sort(reverse=True)
        ended = [move for move in moves[:beam] if move[1][-1] == EOS]
        finished += [(total / ((5 + len(path)) / 6) ** 0.6, path[:-1]) for total, path in ended]
        live = [move for move in moves if move[1][-1] != EOS][:beam]
        if stop_at and len(finished) >= stop_at:
            break
    return max(finished)[1]


@pytest.mark.parametrize(
    ("beam", "stop", "stop_at"), [(1, "bound", 1), (4, "bound", None), (3, "first", 3)]
)
@pytest.mark.parametrize("seed", range(4))
def test_batched_search_equals_a_plain_one_for_each_sentence(beam, stop, stop_at, seed):
    model = random_model(vocab_size=9, seed=seed, tie_embeddings="none")
    sources = random_sentences([3, 8, 2, 5, 5, 7], vocab_size=9, seed=seed)
    found = search(model, sources, beam=beam, stop=stop, max_len_b=5)
    expected = [plain_search(model, s, beam, len(s) - 1 + 5, stop_at) for s in sources]
    assert [hypothesis.ids for hypothesis in found] == expected


def test_output_is_never_empty_and_at_most_input_plus_fifty():
    model, sources = random_model(output_bias=True), random_sentences([3, 11])
    for bias, lengths in [(50, [1, 1]), (-50, [52, 60])]:
        model.output_bias.data[EOS] = bias
        found = search(model, sources, beam=2)
        assert [len(hypothesis.ids) for hypothesis in found] == lengths
        assert all(hypothesis.hit_limit == (bias < 0) for hypothesis in found)


@pytest.mark.parametrize("columns", [3, 640, 4096, 8003])
def test_two_stage_top_k_is_exact(columns):
    torch.manual_seed(0)
    scores = torch.randn(9, columns)
    scores[0, -1] = 9
    scores[1, :3] = torch.tensor([7.0, 9.0, 8.0])
    assert_close(tuple(top_k(scores, 4)), tuple(scores.topk(min(4, columns))))
