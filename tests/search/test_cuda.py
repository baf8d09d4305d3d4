"""These tests of decoding need a GPU. `make gpu-check` runs them."""

import gc
import importlib.util
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from nmt import Translator, register
from nmt.config.sections.search import SearchConfig
from nmt.progress import Reporter
from nmt.runtime.cuda_graphs import Recorder
from nmt.search import autotuning, engine, scheduling
from nmt.search.decoder import Decoder
from nmt.search.engine import BatchSize, Engine
from nmt.search.sampling import exponential_noise
from tests.helpers import demo_lines, finish, random_model
from tests.kernels.processes import run_decoding_cases
from tests.search.common import BANNED, assert_same_results, mixed_requests
from tests.search.gpu_routes import (
    OPTIONS,
    SHAPES,
    assert_searches_like_the_plain_decoder,
    model_for_a_gpu,
)

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


def skip_without_triton():
    if not importlib.util.find_spec("triton") or torch.cuda.get_device_capability() < (7, 5):
        pytest.skip("Triton is missing, or does not support this card")


@pytest.fixture
def last_route_wins(monkeypatch):
    """Make the last route that works win, since on so small a model any might be the quickest."""

    def cost(trial):
        return 0 if trial.failure else -1 - trial.route.count(" ") - ("Triton" in trial.route)

    monkeypatch.setattr(autotuning.Trial, "cost", property(cost))


def fastest(**shape):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Translating")
        return Decoder.fastest([model_for_a_gpu("cuda", **shape)], Reporter())


def test_the_kernels_equal_their_references():
    skip_without_triton()
    assert " passed" in run_decoding_cases()


@pytest.mark.parametrize(("shape", "name"), list(zip(SHAPES, OPTIONS, strict=False)))
def test_graphs_kernels_and_two_batches_search_like_the_plain_decoder(
    last_route_wins, monkeypatch, shape, name
):
    skip_without_triton()
    monkeypatch.setattr(engine, "_BEAMS_FOR_TWO_BATCHES", 4)
    decoder = fastest(**SHAPES[shape])
    assert [each.failure for each in decoder.trials] == [None] * 4 and decoder.trials[-1].is_picked
    assert decoder.trials[-1].route == "Triton in graphs, fused top-k"
    assert_searches_like_the_plain_decoder(decoder, name, 30, batch_size=6)
    with decoder.state() as state:
        assert state.graphs.failure is None and state.graphs.graphs


def test_without_triton_the_graphs_hold_pytorchs_operators(last_route_wins, monkeypatch):
    monkeypatch.setattr(autotuning, "_triton_step", lambda _: importlib.import_module("no_triton"))
    decoder = fastest()
    assert [each.route for each in decoder.trials if each.is_picked] == ["PyTorch in graphs"]
    assert_searches_like_the_plain_decoder(decoder, "terms")


@pytest.mark.slow
def test_a_plugin_gets_graphs_only_once_it_is_compiled():
    skip_without_triton()
    register("activation", "squared")(lambda x: x.relu().square())
    plain = fastest(activation="squared")
    compiled = Decoder.fastest(plain.models, Reporter(), compile=True)
    assert compiled.make_graphs and not plain.make_graphs
    assert_searches_like_the_plain_decoder(compiled, "beam")


@pytest.mark.parametrize("options", [{}, {"sampling": True, "top_k": 5}, {"no_repeat_ngram": 2}])
def test_a_step_waits_for_nothing_but_its_own_result(last_route_wins, options):
    with fastest().state() as state:
        search = Engine(state, SearchConfig(max_len_b=4, **options), BANNED, BatchSize(4, 99))
        for ticket, request in enumerate(mixed_requests(8)):
            search.add(request, ticket)
        finished = search.step()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                while not search.is_idle:
                    finished += search.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    waits = [each for each in caught if "synchronizing CUDA operation" in str(each.message)]
    assert len(finished) == 8 and not [w for w in waits if not w.filename.endswith("streams.py")]


def test_a_sample_depends_on_its_seed_and_not_on_its_batch_or_route(last_route_wins):
    keys = torch.tensor([-5, 0, 2**62])
    torch.testing.assert_close(
        exponential_noise(keys.cuda(), 300).cpu(), exponential_noise(keys, 300)
    )
    decoder, requests = fastest(), mixed_requests(8)
    config, plain = SearchConfig(sampling=True, nbest=3, max_len_b=4), Decoder.plain(decoder.models)
    alone = [scheduling.search(plain, [each], BANNED, config)[0] for each in requests]
    assert_same_results(scheduling.search(decoder, requests, BANNED, config), alone)


def test_threads_record_and_replay_side_by_side(last_route_wins):
    decoder, requests, config = fastest(), mixed_requests(12), SearchConfig(max_len_b=6)
    expected = scheduling.search(Decoder.plain(decoder.models), requests, BANNED, config)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(scheduling.search, decoder, requests, BANNED, config) for _ in range(8)]
    for each in runs:
        assert_same_results(each.result(), expected)
    assert [state.graphs.failure for state in decoder._idle if state.graphs.failure] == []


def test_training_can_record_a_graph_while_a_decoder_holds_some(last_route_wins):
    decoder, counts = fastest(), torch.zeros(1, device="cuda")
    assert_searches_like_the_plain_decoder(decoder, "beam")
    Recorder(counts.device)(lambda: counts.add_(1))()
    assert counts.item() == 1
    assert_searches_like_the_plain_decoder(decoder, "beam")


def test_validation_leaves_the_model_and_the_memory_as_they_were():
    model = random_model().cuda()
    weights, held = {name: each.clone() for name, each in model.state_dict().items()}, []
    for _ in range(3):
        decoder = Decoder.fastest([model], Reporter())
        scheduling.search(decoder, mixed_requests(6), BANNED, SearchConfig(max_len_b=4))
        assert not decoder.trials and not decoder.make_graphs
        del decoder
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[0]
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_the_default_is_fp16_and_translates_like_float32(trained_original):
    if torch.cuda.get_device_capability() < (7, 0):
        pytest.skip("this card has no tensor cores")
    folder, lines = trained_original / "runs/mine/best", demo_lines("test.en")
    half, exact = (Translator.load(folder, precision=each) for each in (None, "float32"))
    assert half.models[0].source_weight.dtype == torch.float16
    assert exact.models[0].source_weight.dtype == torch.float32
    assert sum(map(str.__eq__, half.translate(lines), exact.translate(lines))) >= 0.95 * len(lines)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does PyTorch bring Triton")
def test_without_a_c_compiler_it_translates_and_says_nothing_of_it(trained, tmp_path):
    broken = {"CC": "/nowhere/cc", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    code, errors = finish(trained.start("generate -o out", env=broken))
    assert code == 0 and "Translating without" not in errors and "/nowhere" not in errors
    assert len((trained.root / "out").read_text("utf-8").splitlines()) == 30
