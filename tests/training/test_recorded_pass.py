"""Passes of one fixed shape, with stand-ins for the CUDA graph and for the attention kernel."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.config.settings import Config, OptimConfig, TrainConfig
from nmt.data.token_files import Pairs, Sentences
from nmt.model.attention_backends import VariableLengthAttention
from nmt.progress import Reporter
from nmt.registry import register
from nmt.training import recorded_pass, update
from nmt.training.batches import GlobalBatch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.distributed import run_in_processes
from nmt.training.recorded_pass import Shape, wants_cuda_graph
from tests.recording import CpuRecorder
from tests.training.updates import CPU, an_update, an_updater

LONGEST = 14
USUAL = [an_update(20, seed) for seed in range(8)]


def masked(queries, keys, values, query_offsets, key_offsets, longest, causal):
    """Attention over the whole batch, in which each token sees its own sentence."""
    own, other = (
        torch.searchsorted(offsets, torch.arange(len(tokens), dtype=torch.int32), right=True)
        for offsets, tokens in ((query_offsets, queries), (key_offsets, keys))
    )
    mask = own[:, None] == other
    by_head = (each.transpose(0, 1) for each in (queries, keys, values))
    return F.scaled_dot_product_attention(*by_head, mask.tril() if causal else mask).transpose(0, 1)


UNPADDED = Route(VariableLengthAttention(LONGEST, masked))


def recording_updater(settings, distributed=CPU, recorder=CpuRecorder, **architecture):
    with (
        mock.patch.object(update, "pick_route", return_value=UNPADDED),
        mock.patch.object(recorded_pass, "Recorder", recorder),
    ):
        updater = an_updater(settings, distributed, **architecture)
        updater.reporter = Reporter(quiet=True)
        updater.warm_up(LONGEST, USUAL)
    return updater


def results(updater):
    """Two of the updates fit the graph. The others are too large and too small for it."""
    found = []
    for step, pairs in enumerate([20, 45, 20, 1], 1):
        updater.update(an_update(pairs, seed=20 + step), step, rate_factor=0.0)
        gradients = [parameter.grad.numpy().copy() for parameter in updater.parameters]
        found.append((gradients, updater.take_statistics()))
    return found


@pytest.mark.parametrize("max_tokens", [70, 4096])
@pytest.mark.parametrize("architecture", [{}, {"output_bias": True, "positions": "rotary"}])
def test_filler_changes_neither_gradients_nor_the_log(max_tokens, architecture):
    settings, recorder = {"train.max_tokens": max_tokens}, CpuRecorder(None)
    recording = recording_updater(settings, recorder=lambda _: recorder, **architecture)
    assert_close(
        results(recording), results(an_updater(settings, **architecture)), atol=1e-5, rtol=1e-4
    )
    assert recorder.recordings == 1 and recorder.replays >= 3


@pytest.mark.parametrize(
    "settings",
    [{"train.criterion": "rdrop"}, {"train.criterion": "simcut", "train.parts.simcut.rate": 0.0}],
)
def test_filler_stays_out_of_a_criterion_of_two_passes(settings):
    recording = recording_updater(settings, output_bias=True)
    assert recording.recorded_pass
    plain = an_updater(settings, output_bias=True)
    assert_close(results(recording), results(plain), atol=1e-5, rtol=1e-4)


def test_simcuts_own_chance_does_not_fail_the_check_of_the_graph():
    settings = {"train.criterion": "simcut", "train.parts.simcut.rate": 0.5}
    assert recording_updater(settings).recorded_pass


def results_of_a_process(distributed):
    updater = recording_updater({"train.cuda_graph": True}, distributed)
    assert updater.recorded_pass and not updater.ddp
    return results(updater)


@pytest.mark.slow
def test_several_processes_add_up_their_gradients_without_ddp():
    found = run_in_processes(results_of_a_process, 2, 60)
    assert_close(found, results(an_updater()), atol=1e-5, rtol=1e-4)


def news_update(seed):
    """Of 25,000 target tokens, with the lengths of news."""
    random = np.random.default_rng(seed)
    target = np.minimum(200, 2 + random.lognormal(3.15, 0.55, 2000).astype(int))
    target = target[: np.searchsorted(target.cumsum(), 25_000) + seed % 2]
    source = np.ceil(target * random.uniform(0.7, 1.25, len(target))).astype(int)
    sides = (Sentences(np.zeros(0), np.append(0, side.cumsum())) for side in (source, target))
    return GlobalBatch(Pairs.joining([tuple(sides)]), np.arange(len(target)))


@pytest.mark.parametrize(
    ("max_tokens", "most"), [(31_250, 1.02), (25_000, 1.05), (12_500, 1.05), (4096, 1.1)]
)
def test_one_shape_holds_nearly_all_passes_with_little_filler(max_tokens, most):
    """Also where chance decides whether an update needs one more part."""
    updater, work = an_updater({"train.max_tokens": max_tokens}), []

    class Counting(recorded_pass.RecordedPass):
        def __call__(self, batch, scale):
            work.append(self.shape.target_tokens / batch.target_tokens)
            return {}

    def record(model, route, _gradients, usual, _longest):
        return Counting(model, route, Shape.around(usual, 256), 256)

    updater.route, updater._all_gradients = UNPADDED, torch.zeros(1)
    with mock.patch.object(update, "record_pass", record):
        updater._record_pass(list(map(news_update, range(32))), 256, lambda: None)
    with mock.patch.object(GlobalBatch, "on"), mock.patch.object(updater, "_backward") as plain:
        for seed in range(32, 232):
            updater._compute_gradients(news_update(seed), seed)
    assert plain.call_count < 0.03 * len(work) and np.mean(work) < most


def test_filler_that_reaches_the_loss_is_noticed():
    forward = ModelWithLoss.forward
    with (
        mock.patch.object(ModelWithLoss, "forward", lambda *given: forward(*given[:4])),
        pytest.warns(UserWarning, match="without a CUDA graph: its loss differs"),
    ):
        assert not recording_updater({}).recorded_pass


def test_the_graph_is_dropped_when_memory_runs_out():
    updater = recording_updater({"train.max_tokens": 4096})
    updater.recorded_pass._replay = mock.Mock(side_effect=torch.OutOfMemoryError())
    with pytest.warns(UserWarning, match="Out of memory"):
        found = results(updater)
    assert not updater.recorded_pass
    assert_close(found, results(an_updater()), atol=1e-5, rtol=1e-4)


def failing(error):
    return lambda _device: mock.Mock(side_effect=error)


@pytest.mark.parametrize(
    ("recorder", "reason"),
    [
        (lambda _device: lambda _work: lambda: None, "its gradient differs"),
        (failing(RuntimeError("operation not permitted")), "operation not permitted"),
    ],
)
def test_a_graph_that_fails_or_is_wrong_is_named_and_not_used(recorder, reason):
    with pytest.warns(UserWarning, match=f"without a CUDA graph: {reason}"):
        updater = recording_updater({}, recorder=recorder)
    assert_close(results(updater), results(an_updater()), atol=1e-5, rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_lack_of_room_for_the_graph_is_no_fault():
    assert not recording_updater({}, recorder=failing(torch.OutOfMemoryError())).recorded_pass


@pytest.mark.parametrize(
    ("settings", "route", "reason"),
    [
        ({}, Route(), "unpadded attention"),
        ({"criterion": "distillation"}, UNPADDED, "cross_entropy"),
        ({"checkpoint_activations": True}, UNPADDED, "checkpoint_activations"),
    ],
)
def test_a_graph_that_was_asked_for_in_vain_gets_a_warning(settings, route, reason):
    with pytest.warns(UserWarning, match=f"without train.cuda_graph.*{reason}"):
        config = Config(train=TrainConfig(cuda_graph=True, **settings))
        assert not wants_cuda_graph(config, route, 1, Reporter())


def test_a_plug_in_optimizer_gets_no_graph():
    register("optimizer", "own")(lambda parameters, config: None)
    assert not wants_cuda_graph(Config(optim=OptimConfig(name="own")), UNPADDED, 1, Reporter())


def test_only_one_process_gets_a_graph_unasked():
    def wants(setting, processes):
        config = Config(train=TrainConfig(cuda_graph=setting))
        return wants_cuda_graph(config, UNPADDED, processes, Reporter())

    assert [wants(setting, 1) for setting in (None, True, False)] == [True, True, False]
    assert [wants(setting, 2) for setting in (None, True, False)] == [False, True, False]
