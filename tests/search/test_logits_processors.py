"""Test the minimum length, diverse beam search and extra processors against a plain search."""

import collections
import math

import pytest
import torch

from nmt.config.sections.search import SearchConfig
from nmt.progress import Reporter
from nmt.search import scheduling
from nmt.search.beams import Request
from nmt.search.decoder import Decoder
from nmt.search.shortlist import ShortlistedOutput
from tests.helpers import EOS, random_model, random_sentences
from tests.search.common import BANNED, assert_same_results, full_log_probs, mixed_requests
from tests.search.test_shortlist import as_shortlist

LIMIT = 6


def plain_search(models, source, config, edit=None, allowed=None):
    """Search one sentence as fairseq does, with lists and no cache. One group is beam search."""
    beam, groups, finished = config.beam, config.diverse_beam_groups, []
    live = [(0.0, [])]
    for step in range(LIMIT + 1):
        targets = [[*path, EOS] for _, path in live]
        rows = torch.stack(
            [torch.stack([x[-1] for x in full_log_probs(m, source, targets)]) for m in models]
        )
        if allowed:
            rows[..., [n for n in range(rows.size(2)) if n not in allowed]] = -math.inf
        rows = rows.softmax(2).mean(0).log()
        for row, (_, path) in zip(rows, live, strict=True):
            if edit and step < LIMIT:
                edit(row, path, source[:-1])
        tokens = [EOS] if step == LIMIT else range(EOS + (step < config.min_len), rows.size(1))
        uses, by_group = collections.Counter(), []
        for group in range(groups):
            own = list(zip(live, rows.tolist(), strict=True))[group if step else 0 :: groups]
            moves = [
                (total + row[n] - config.diverse_beam_strength * uses[n], [*path, n])
                for (total, path), row in own
                for n in tokens
            ]
            by_group.append(sorted(moves, reverse=True)[: 2 * beam // groups])
            uses.update(path[-1] for _, path in by_group[-1])
        moves = [move for rank in zip(*by_group, strict=True) for move in rank]
        finished += [(total / len(p), p[:-1]) for total, p in moves[:beam] if p[-1] == EOS]
        live = [move for move in moves if move[1][-1] != EOS][:beam]
        if len(finished) >= beam:
            break
    return sorted(finished[:beam] if groups > 1 else finished, reverse=True)


def like_fairseq(beam, **settings):
    fixed = {"lenpen": 1.0, "length_penalty": "power", "stop": "first", "max_len_a": 0}
    return SearchConfig(beam=beam, nbest=beam, max_len_b=LIMIT, **fixed, **settings)


def eager_model(seed=0):
    """This model often ends early, so that hypotheses finish at many steps."""
    model = random_model(seed=seed, output_bias=True, tie_embeddings="none")
    model.output_bias.data[EOS] = 3.0
    return model


def assert_as_plain(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [each.ids for each in ours] == [ids for _, ids in theirs]
        assert [each.score for each in ours] == pytest.approx([s for s, _ in theirs], abs=1e-4)


SOURCES = random_sentences([3, 8, 2, 5, 5, 7])
REQUESTS = [Request(source[:-1]) for source in SOURCES]


@pytest.mark.parametrize("route", ["kernels", "plain"])
@pytest.mark.parametrize(
    "config",
    [
        like_fairseq(3, min_len=4),
        like_fairseq(4, diverse_beam_groups=2),
        like_fairseq(3, diverse_beam_groups=3, diverse_beam_strength=3.0, batch_size=4),
        like_fairseq(6, diverse_beam_groups=3, diverse_beam_strength=0.2, min_len=3),
    ],
)
def test_the_minimum_length_and_diverse_search_equal_a_plain_search(config, route):
    models = [eager_model()]
    decoder = Decoder.plain(models) if route == "plain" else Decoder.fastest(models, Reporter())
    found = scheduling.search(decoder, REQUESTS, BANNED, config)
    assert_as_plain(found, [plain_search(models, source, config) for source in SOURCES])
    assert min(len(each.ids) for own in found for each in own) == config.min_len


def test_the_minimum_length_raises_the_limit_and_holds_for_samples():
    decoder = Decoder.fastest([eager_model()], Reporter())
    config = SearchConfig(sampling=True, nbest=5, min_len=9, max_len_a=0, max_len_b=2)
    found = scheduling.search(decoder, REQUESTS, BANNED, config)
    assert [len(each.ids) for own in found for each in own] == [9] * 30


def edit_row(row, output, source):
    """This change depends on all that a processor is told."""
    row[list(source)] += 0.7
    row[output] -= 2.0
    row[4 + (sum(output) + len(source)) % 19] = -math.inf
    row.clamp_(max=0.0)


def processor(scores, rows):
    assert rows.is_last == [len(output) == LIMIT - 1 for output in rows.outputs]
    for each in zip(scores, rows.outputs, rows.sources, strict=True):
        edit_row(*each)


@pytest.mark.parametrize(
    ("route", "members", "groups"),
    [("kernels", 1, 1), ("plain", 1, 1), ("kernels", 2, 2), ("shortlist", 1, 1), ("top-k", 1, 1)],
)
def test_a_processor_works_on_every_route(route, members, groups):
    models = list(map(eager_model, range(members)))
    is_plain = route in ("plain", "top-k")
    decoder = Decoder.plain(models) if is_plain else Decoder.fastest(models, Reporter())
    if route == "top-k":
        decoder.fused_top_k = lambda *_: pytest.fail("a fused top-k would skip the processor")
    shortlist, allowed = None, [None] * len(SOURCES)
    if route == "shortlist":
        lists = as_shortlist(range(15, 23), [[n, 22 - n] for n in range(23)])
        shortlist = ShortlistedOutput(decoder, lists, BANNED)
        allowed = [{*range(4), *range(15, 23), *s[:-1], *(22 - n for n in s[:-1])} for s in SOURCES]
    config = like_fairseq(4, diverse_beam_groups=groups, batch_size=4)
    found = scheduling.search(decoder, REQUESTS, BANNED, config, None, shortlist, [processor])
    pairs = zip(SOURCES, allowed, strict=True)
    assert_as_plain(found, [plain_search(models, s, config, edit_row, own) for s, own in pairs])


@pytest.mark.parametrize("settings", [{}, {"sampling": True, "nbest": 3}, {"no_repeat_ngram": 2}])
def test_a_processor_that_does_nothing_changes_nothing(settings):
    decoder, requests = Decoder.fastest([eager_model()], Reporter()), mixed_requests(9)
    config = SearchConfig(max_len_b=4, **settings)
    found = scheduling.search(decoder, requests, BANNED, config, processors=[lambda *_: None])
    assert_same_results(found, scheduling.search(decoder, requests, BANNED, config))


def test_a_processor_cannot_overrule_a_ban_a_prefix_or_the_lengths():
    def prefer_the_forbidden(scores, _):
        scores.fill_(-9.0)
        scores[:, [*BANNED, EOS]], scores[:, 8], scores[:, 5] = 0.0, -1.0, -math.inf

    decoder, config = Decoder.fastest([eager_model()], Reporter()), SearchConfig(min_len=3)
    found = scheduling.search(
        decoder, [Request([9], prefix=[5])], BANNED, config, processors=[prefer_the_forbidden]
    )
    assert found[0][0].ids == [5, 8, 8]
