"""Sentences that join and leave a running search get the results of searching each alone."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from nmt.config.sections.search import SearchConfig
from nmt.progress import Reporter
from nmt.runtime.threads import on_shared_cores
from nmt.search import decoder_state, scheduling
from nmt.search.beams import Request
from nmt.search.cpu_state import CpuState
from nmt.search.decoder import Decoder
from nmt.search.engine import BatchSize, Engine
from tests.helpers import EOS, Operators, random_model
from tests.search.common import BANNED, assert_same_results, full_log_probs, mixed_requests

OPTIONS = {
    "beam": {"beam": 3, "nbest": 2},
    "greedy": {"beam": 1},
    "first": {"beam": 3, "stop": "first", "length_penalty": "power"},
    "estimate": {"beam": 3, "stop": "estimate"},
    "repeats": {"beam": 2, "no_repeat_ngram": 3},
    "samples": {"sampling": True, "nbest": 3, "top_p": 0.9},
    "terms": {"beam": 2, "glossary_beam": 3},
}


@pytest.fixture(autouse=True)
def caches_start_small(monkeypatch):
    monkeypatch.setattr(decoder_state, "_LEAST_CAPACITY", 1)


def a_model(**architecture):
    """Make a model whose outputs have all lengths, from one token to the limit."""
    model = random_model(output_bias=True, tie_embeddings="none", **architecture)
    model.output_bias.data[EOS] += 0.3
    return model


def one_by_one(model, requests, config):
    plain = Decoder.plain([model])
    return [scheduling.search(plain, [request], BANNED, config)[0] for request in requests]


def as_they_come(state, requests, config, size=4):
    """Search while a new request arrives at every other step."""
    engine, found = Engine(state, config, BANNED, BatchSize(size, 99), bool(requests[0].terms)), {}
    for ticket, request in enumerate(requests):
        engine.add(request, ticket)
        found.update(engine.step() + engine.step())
    while not engine.is_idle:
        found.update(engine.step())
    return [found[ticket] for ticket in range(len(requests))]


@pytest.mark.parametrize("name", OPTIONS)
def test_a_result_does_not_depend_on_what_shares_the_batch(name):
    model, config = a_model(), SearchConfig(max_len_a=3, max_len_b=4, **OPTIONS[name])
    requests = mixed_requests(10, terms=name == "terms")
    with Decoder.fastest([model], Reporter()).state() as state:
        assert_same_results(
            as_they_come(state, requests, config), one_by_one(model, requests, config)
        )


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("shape", [{}, {"pre_norm": True, "positions": "rotary"}])
def test_each_token_has_the_score_of_a_pass_over_the_whole_sentence(is_plain, shape):
    model, requests = a_model(**shape), mixed_requests(6)
    decoder = Decoder.plain([model]) if is_plain else Decoder.fastest([model], Reporter())
    with decoder.state() as state:
        found = as_they_come(state, requests, SearchConfig(max_len_a=3, lenpen=3, max_len_b=9))
    assert max(len(each.ids) for own in found for each in own) > 32
    for request, (best, *_) in zip(requests, found, strict=True):
        target = [*best.ids, EOS]
        (whole,) = full_log_probs(model, [*request.source, EOS], [target])
        expected = whole[range(len(target)), target].tolist()
        assert best.token_scores == pytest.approx(expected, abs=1e-4)


def test_a_long_output_holds_up_nothing_and_takes_little_room():
    model, config = a_model(), SearchConfig(beam=2, max_len_a=0, max_len_b=3)
    requests = [Request([4, 5], prefix=[6] * 300), *[Request([7, 8])] * 60]
    order, widths = [], []
    with Decoder.plain([model]).state() as state:
        engine = Engine(state, config, BANNED, BatchSize(4, 99))
        for ticket, request in enumerate(requests):
            engine.add(request, ticket)
        while not engine.is_idle:
            order += [each.ticket for each in engine.step()]
            if engine.waiting and engine.batch:
                widths.append(engine.batch.paths.shape[2])
    assert order[-1] == 0 and sorted(order) == list(range(61))
    assert max(widths) <= 20  # The short ones never paid for its 300 positions.
    assert state.target.capacity < 2 * 330 and state.source.capacity < 40


def test_many_stragglers_do_not_starve_a_newcomer():
    config = SearchConfig(beam=1, max_len_a=0, max_len_b=3)
    with Decoder.plain([a_model()]).state() as state:
        engine = Engine(state, config, BANNED, BatchSize(16, 999))
        for ticket in range(10):
            engine.add(Request([4], prefix=[6] * 200), ticket)
        assert not any(engine.step() for _ in range(30))
        engine.add(Request([5]), 99)
        assert [each.ticket for _ in range(16) for each in engine.step()] == [99]
        assert len(engine.stragglers) == 10


def test_each_core_searches_a_batch_of_its_own(monkeypatch):
    model, config = a_model(), SearchConfig(beam=2, max_len_a=3, max_len_b=4, batch_size=16)
    requests, engines, step = mixed_requests(40), set(), Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: engines.add(engine) or step(engine))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    found = scheduling.search(Decoder.fastest([model], Reporter()), requests, BANNED, config)
    assert len(engines) == 3
    assert_same_results(found, one_by_one(model, requests, config))


def test_threads_side_by_side_each_get_a_share_of_the_cores_and_other_threads_keep_all():
    def count_here_and_in_a_new_thread():
        assert "mkl_get_max_threads() : 4" not in torch.__config__.parallel_info()
        with ThreadPoolExecutor(1) as other:
            yield torch.get_num_threads(), other.submit(torch.get_num_threads).result()

    torch.set_num_threads(4)
    try:
        tasks = [count_here_and_in_a_new_thread() for _ in range(2)]
        assert list(on_shared_cores(tasks, list)) == [(2, 4)] * 2 and torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(1)


def test_a_thread_that_fails_stops_the_other():
    with pytest.raises(ZeroDivisionError):
        list(on_shared_cores([itertools.count(), (1 / n for n in [1, 0])], list))


@pytest.mark.parametrize("options", [{}, {"sampling": True, "top_p": 0.9}, {"no_repeat_ngram": 2}])
def test_a_step_reads_from_the_device_once_and_calls_few_operators(monkeypatch, options):
    model, reads = a_model(), []
    model.output_bias.data[EOS] = -50
    decoder = Decoder.plain([model])
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    for name in ("cpu", "tolist"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, read=read: reads.append(1) or read(t))
    requests, config = [Request([4] * 3), Request([5] * 9)], SearchConfig(max_len_b=10, **options)
    with Operators() as operators:
        scheduling.search(decoder, requests, BANNED, config)
    steps, layers = 9 + 10 + 1, 2
    assert len(reads) == steps and not Operators.WAITING & set(operators.calls)
    assert operators.calls.total() / steps < 70 + 70 * layers


def test_wrong_kernels_are_named_and_not_used(monkeypatch):
    step = CpuState.step
    monkeypatch.setattr(CpuState, "step", lambda *own: 1.2 * step(*own))
    with pytest.warns(UserWarning, match="plain decoder: its results differ"):
        assert not Decoder.fastest([a_model()], Reporter()).kernels
    monkeypatch.undo()
    with warnings.catch_warnings(action="error"):
        assert Decoder.fastest([a_model()], Reporter()).kernels


def test_batch_sizes_follow_the_device_unless_they_were_chosen(monkeypatch):
    def size(device, free=0, **settings):
        monkeypatch.setattr(type(model), "device", torch.device(device))
        decoder.memory_for_search = free // 2
        return scheduling.batch_size_for(decoder, SearchConfig(**settings), False)

    decoder = Decoder.plain([model := a_model()])
    assert size("cpu") == (128, 4096) and size("cpu", beam=100).sentences == 20
    assert size("cpu", beam=1).sentences == 512
    assert size("cuda", 8 << 30).sentences == 1024
    assert size("cuda", 80 << 30).source_tokens > 9 * size("cuda", 8 << 30).source_tokens > 9 * 4096
    assert size("cuda", 8 << 30, batch_size=64, max_tokens=4096) == (64, 4096)
    assert size("cuda", 8 << 30, batch_size=7, max_tokens=99) == (7, 99)


def test_the_cache_gives_out_only_entries_that_no_beam_lists():
    cache = decoder_state.Cache([[2]], lambda _, *shape: torch.empty(shape))
    cache.sweep([], 6)
    cache.tables[0][0][cache.take(6)] = torch.arange(6.0)[:, None]
    cache.sweep([np.array([[0, 2], [5, 5]])], 20)
    assert cache.take(5).tolist() == [1, 3, 4, 6, 7]
    assert cache.tables[0][0][[0, 2, 5], 0].tolist() == [0, 2, 5]
