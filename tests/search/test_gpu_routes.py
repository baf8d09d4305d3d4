"""These tests run a GPU's logic on a CPU: graphs, two batches, the race, noise and precision."""

import gc
import io
import math
import sys
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

import nmt.search
from nmt.config.sections.search import SearchConfig
from nmt.inference import bulk
from nmt.inference.options import Options
from nmt.inference.segments import Input
from nmt.model import quantisation
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from nmt.progress import Reporter, Silent
from nmt.search import autotuning, cuda_graphs, decoder_state, engine, scheduling
from nmt.search.beams import Request
from nmt.search.cpu_state import CpuState
from nmt.search.cuda_graphs import CudaGraphs, padded_columns, padded_rows
from nmt.search.decoder import Decoder
from nmt.search.engine import BatchSize, Engine
from nmt.search.sampling import SamplingStrategy, exponential_noise
from nmt.search.trial_step import TrialStep
from tests.helpers import random_model, write_lines
from tests.recording import CpuRecorder
from tests.search.common import BANNED, assert_same_results, mixed_requests
from tests.search.gpu_routes import (
    OPTIONS,
    SHAPES,
    assert_searches_like_the_plain_decoder,
    model_for_a_gpu,
)

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "Recorder", CpuRecorder)
    monkeypatch.setattr(decoder_state, "_LEAST_CAPACITY", 1)
    monkeypatch.setattr(autotuning, "free_memory", lambda _: 1 << 19)
    # Importing Triton's routes then fails, as it does where Triton is not installed.
    monkeypatch.setitem(sys.modules, "nmt.search.triton_step", None)
    monkeypatch.delattr(nmt.search, "triton_step", raising=False)


def on_pytorch(*models):
    return Decoder.plain(models)


@pytest.mark.parametrize(
    ("shape", "name"),
    [*zip(SHAPES.values(), OPTIONS, strict=False), ({"d_k": 4}, "terms")],
)
def test_replaying_fixed_buffers_gives_the_same_with_few_graphs(shape, name):
    decoder = on_pytorch(model_for_a_gpu(**shape)).with_graphs()
    for _ in range(3):  # The caches grow in the first round, and rare shapes recur in the second.
        assert_searches_like_the_plain_decoder(decoder, name, 5, batch_size=3, max_len_a=2)
    with decoder.state() as state:
        recorder, settled = state.graphs.recorder, state.graphs.recorder.recordings
    assert_searches_like_the_plain_decoder(decoder, name, 5, batch_size=3, max_len_a=2)
    assert recorder.recordings == settled and recorder.replays > 20
    assert len(state.graphs.graphs) <= 8


def test_an_ensemble_of_two_precisions_shares_a_graph():
    decoder = on_pytorch(model_for_a_gpu(), model_for_a_gpu(dtype=torch.float16, seed=1))
    assert decoder.with_graphs().stepwise_error() < 0.01


def test_padding_wastes_little_and_gives_few_sizes():
    assert {padded_rows(rows) for rows in range(1, 129)} == {4, 8, 16, 32, 64, 80, 96, 112, 128}
    assert all(rows <= padded_rows(rows) < 1.25 * rows for rows in range(65, 5000))
    assert {padded_columns(n) for n in range(1, 200)} == {16, 32, 48, 64, 96, 128, 192, 256}


def test_a_failed_recording_changes_no_result_and_is_not_tried_again(monkeypatch):
    attempts = []

    def refuse(_recorder, _work):
        attempts.append(1)
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(CpuRecorder, "__call__", refuse)
    assert_searches_like_the_plain_decoder(on_pytorch(model_for_a_gpu()).with_graphs(), "beam")
    assert len(attempts) == 1


@pytest.mark.parametrize("options", [*OPTIONS.values(), {"sampling": True, "nbest": 2}])
def test_two_batches_take_turns_and_give_the_same(monkeypatch, options):
    monkeypatch.setattr(engine, "_BEAMS_FOR_TWO_BATCHES", 4)
    monkeypatch.setattr(engine, "COLUMNS", 6)  # Many outputs then become stragglers.
    model, has_terms = model_for_a_gpu(), "glossary_beam" in options
    config, requests = (
        SearchConfig(max_len_a=3, max_len_b=4, **options),
        mixed_requests(30, has_terms),
    )
    decoder, found, under_way, ending = on_pytorch(model), {}, [], Engine._end

    def end(own, begun):
        under_way.append((len(own._begun), begun.are_stragglers))
        assert begun.are_stragglers or len(begun.beams) <= 5
        return ending(own, begun)

    expected = scheduling.search(decoder, requests, BANNED, config)
    monkeypatch.setattr(Engine, "_end", end)
    with decoder.state() as state:
        state.is_asynchronous = True
        search = Engine(state, config, BANNED, BatchSize(5, 999), has_terms)
        for ticket, request in enumerate(requests):
            search.add(request, ticket)
        while not search.is_idle:
            found.update(search.step())
    assert_same_results([found[ticket] for ticket in range(30)], expected)
    assert np.mean([others > 0 for others, _ in under_way]) > 0.5


def test_a_few_sentences_stay_in_one_batch_and_are_answered_at_once():
    with on_pytorch(model_for_a_gpu()).state() as state:
        state.is_asynchronous = True
        search = Engine(state, SearchConfig(max_len_a=0, max_len_b=2), BANNED, BatchSize(999, 999))
        search.add(Request([4], prefix=[5, 6]), 0)
        search.step()
        search.add(Request([5], prefix=[5, 6]), 1)
        search.step()
        assert search.batch.step.tolist() == [2, 1]


def outcomes(decoder):
    return {each.route: "picked" if each.is_picked else each.failure for each in decoder.trials}


@pytest.mark.parametrize(("with_graphs", "winner"), [(1.0, "PyTorch in graphs"), (3.0, "PyTorch")])
def test_without_triton_the_quicker_route_wins_quietly(monkeypatch, with_graphs, winner):
    seconds = TrialStep.seconds
    monkeypatch.setattr(
        TrialStep, "seconds", lambda s: seconds(s) and (with_graphs if s.state.graphs else 2.0)
    )
    with warnings.catch_warnings(action="error"):
        decoder = autotuning.race(on_pytorch(model_for_a_gpu()), Reporter())
    found = outcomes(decoder)
    assert found[winner] == "picked" and bool(decoder.make_graphs) == (winner != "PyTorch")
    assert "triton" in found["Triton in graphs"] and "triton" in found[f"{winner}, fused top-k"]
    assert decoder.trials[0].seconds == {4: 2.0, 15: 2.0}  # No more rows fit into the memory.
    assert_searches_like_the_plain_decoder(decoder, "beam", 3)


@pytest.mark.parametrize("fault", ["stale", "many rows"])
def test_a_wrong_graph_is_named_and_not_used(monkeypatch, fault):
    run = CudaGraphs.run

    def wrong_with_many_rows(*arguments):
        return [each.roll(int(len(each) > 8), 0) for each in run(*arguments)]

    if fault == "stale":
        monkeypatch.setattr(CpuRecorder, "__call__", lambda *_: lambda: None)
    else:
        monkeypatch.setattr(CudaGraphs, "run", wrong_with_many_rows)
    with pytest.warns(UserWarning, match='without the route "PyTorch in graphs": its results'):
        decoder = autotuning.race(on_pytorch(model_for_a_gpu()), Reporter())
    assert outcomes(decoder)["PyTorch"] == "picked" and not decoder.make_graphs


def test_a_plugin_is_not_recorded_and_stays_in_float32(monkeypatch):
    nmt.register("activation", "squared")(lambda x: x.relu().square())
    decoder = autotuning.race(on_pytorch(model_for_a_gpu(activation="squared")), Reporter())
    assert list(outcomes(decoder)) == ["PyTorch", "PyTorch, fused top-k"]
    stored = random_model(activation="squared")
    monkeypatch.setattr(quantisation, "load_model", load := mock.Mock(return_value=stored))
    model = quantisation.load_for_search(
        mock.Mock(config=stored.config), CPU, quantisation.HALF, Silent()
    )
    assert model.source_weight.dtype == torch.float32 and load.call_count == 1


def test_a_job_pauses_garbage_collection_and_still_frees_a_batch_that_was_too_large(
    trained, monkeypatch
):
    step, failed, seen = CpuState.take_steps, [], set()

    def cramped(state, beams, *others):
        if beams.sums.size > 24:
            failed.append(weakref.ref(state))
            raise MemoryError
        if failed:
            seen.add((gc.isenabled(), any(each() not in (None, state) for each in failed)))
        return step(state, beams, *others)

    monkeypatch.setattr(CpuState, "take_steps", cramped)
    trained("generate")
    assert seen == {(False, False)} and gc.isenabled()


def test_a_damaged_model_takes_the_plain_route():
    model = model_for_a_gpu()
    model.output_weight[5] = math.nan
    assert outcomes(autotuning.race(on_pytorch(model), Reporter())) == {"PyTorch": "picked"}


def test_the_noise_is_splitmix64_and_exponential():
    # These are the first outputs of the reference implementation, from the seed 1234567.
    known = np.array([6457827717110365317, 3203168211198807973, 9817491932198370423]) / 2**64
    found = exponential_noise(torch.tensor([1234567]), 3)[0]
    assert found.tolist() == pytest.approx((-np.log1p(-known.astype(float))).tolist(), rel=1e-6)
    noise = exponential_noise(torch.arange(-200, 200), 500)
    for level in (0.001, 0.1, 1, 5):
        chance = -math.expm1(-level)
        spread = math.sqrt(chance * (1 - chance) / noise.numel())
        assert float((noise < level).float().mean()) == pytest.approx(chance, abs=4 * spread)


def test_samples_from_hashed_noise_depend_on_the_seed_and_not_on_the_batch(monkeypatch):
    drawn = []

    def hashed(strategy, beams, drawing):
        drawn.append(noise := strategy._noise_from_hashes(beams, drawing, CPU))
        return noise

    monkeypatch.setattr(SamplingStrategy, "_noise_from_generators", hashed)
    decoder = on_pytorch(model_for_a_gpu(vocab_size=300))
    config = SearchConfig(sampling=True, nbest=3, max_len_a=1, max_len_b=4, batch_size=4)
    requests = [*mixed_requests(6), *(Request([4, 5], seed=2**64 - n) for n in (1, 2))]
    together = scheduling.search(decoder, requests, BANNED, config)
    noise = torch.cat(drawn)
    assert len(noise.unique(dim=0)) == len(noise)  # No sample or step repeats another's noise.
    alone = [scheduling.search(decoder, [each], BANNED, config)[0] for each in requests]
    assert_same_results(together, alone)
    assert len({tuple(each.ids) for own in together[-2:] for each in own}) == 6


@pytest.mark.parametrize(
    ("scale", "has_bf16", "dtype"),
    [(1, True, torch.float16), (3e3, True, torch.bfloat16), (1e6, False, torch.float32)],
)
def test_half_precision_is_fp16_only_where_it_has_room(
    trained_original, monkeypatch, scale, has_bf16, dtype
):
    def load_louder(*arguments):
        model = load_model(*arguments)
        model.encoder.layers[0].feed_forward.inner.weight.data *= scale
        return model

    monkeypatch.setattr(quantisation, "load_model", load_louder)
    monkeypatch.setattr(quantisation, "_has_bf16", lambda _: has_bf16)
    folder = ModelFolder(trained_original / "runs/mine/best")
    model = quantisation.load_for_search(folder, CPU, quantisation.HALF, Silent())
    assert model.source_weight.dtype == dtype
    assert not any(module._forward_hooks for module in model.modules())


def test_only_a_card_with_tensor_cores_halves_the_precision(trained_original, monkeypatch):
    def default(device, capability=None):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        folders = [ModelFolder(trained_original / "runs/mine/best")]
        return quantisation.default_precision(folders, torch.device(device))

    assert default("cuda", (7, 5)) == "half"
    assert default("cuda", (6, 1)) == default("cpu") == "float32"


def test_a_gpu_gets_a_file_in_large_chunks_and_a_pipe_as_it_comes(tmp_path, monkeypatch):
    lines = [f"{n % 9000} {'word ' * 12}." for n in range(20_000)]
    write_lines(tmp_path / "in", lines)
    write_lines(tmp_path / "prefixes", map(str, range(20_000)))

    def chunks(device, source):
        monkeypatch.setattr(bulk, "pick_device", lambda _: torch.device(device))
        text = Input(source, prefixes=tmp_path / "prefixes")
        return list(bulk.BulkJob([], Options(SearchConfig())).chunks(text, Silent()))

    large, small = chunks("cuda", tmp_path / "in"), chunks("cpu", tmp_path / "in")
    assert len(large) == 2 and large[1].first_line == len(large[0].lines) + 1 > 12_000
    assert len(chunks("cuda", io.BytesIO((tmp_path / "in").read_bytes()))) == len(small) > 4
    for name in ("lines", "repeats", "prefixes"):
        joined, apart = ([x for c in own for x in getattr(c, name)] for own in (large, small))
        assert joined == apart and len(joined) == 20_000
