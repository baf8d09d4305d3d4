"""Test passes of one fixed shape, with stand-ins for the CUDA graph and the attention kernel."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from nmt.data.pairs import Pairs
from nmt.data.token_files import Sentences
from nmt.model.attention_backends import VariableLengthAttention
from nmt.progress import Reporter
from nmt.registry import register
from nmt.training.batches import GlobalBatch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.distributed import gradients
from nmt.training.distributed.workers import run_in_processes
from nmt.training.execution.cuda_graph_runner import GraphRunner
from nmt.training.execution.plan import Plan
from nmt.training.execution.runners import Runner
from tests.recording import CpuRecorder
from tests.training.updates import CPU, an_update, an_updater, as_on_a_gpu

LONGEST = 14
USUAL = [an_update(20, seed) for seed in range(8)]


def recording_updater(settings, distributed=CPU, recorder=CpuRecorder, **architecture):
    """Ask for a graph as a resumed run does, so that no timing decides the plan."""
    with as_on_a_gpu(recorder):
        updater = an_updater(settings, distributed, Reporter(quiet=True), **architecture)
        updater.warm_up(LONGEST, USUAL, earlier=Plan("flash", cuda_graph=True))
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
@pytest.mark.parametrize(
    "architecture", [{}, {"output_bias": True, "positions": "rotary"}, {"positions": "relative"}]
)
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
    assert recording.plan.cuda_graph
    plain = an_updater(settings, output_bias=True)
    assert_close(results(recording), results(plain), atol=1e-5, rtol=1e-4)


def test_simcuts_own_chance_does_not_fail_the_check_of_the_graph():
    settings = {"train.criterion": "simcut", "train.parts.simcut.rate": 0.5}
    assert recording_updater(settings).plan.cuda_graph


def results_of_a_process(distributed):
    """Train with and without a graph, and note how many buckets were sent before a pass ended."""
    finish, early, found = gradients.FlatGradients.finish, [], []

    def noting(self):
        early.append(self.sent)
        finish(self)

    with (
        mock.patch.object(gradients, "_FEWEST_ELEMENTS", 1),
        mock.patch.object(gradients.FlatGradients, "finish", noting),
    ):
        for cuda_graph in (True, False):
            updater = recording_updater({"train.cuda_graph": cuda_graph}, distributed)
            assert updater.plan.cuda_graph == cuda_graph
            found.append(results(updater))
    return found, early


def test_several_processes_add_up_their_gradients_during_the_backward_pass():
    found, early = run_in_processes(results_of_a_process, 2, 120)
    assert_close(found, [results(an_updater())] * 2, atol=1e-5, rtol=1e-4)
    assert len(early) == 8 and min(early) >= 5


def news_update(seed):
    """Make an update of 25,000 target tokens, whose sentences are as long as those of news."""
    random = np.random.default_rng(seed)
    target = np.minimum(200, 2 + random.lognormal(3.15, 0.55, 2000).astype(int))
    target = target[: np.searchsorted(target.cumsum(), 25_000) + seed % 2]
    source = np.ceil(target * random.uniform(0.7, 1.25, len(target))).astype(int)
    sides = (Sentences(np.zeros(0), np.append(0, side.cumsum())) for side in (source, target))
    return GlobalBatch(Pairs.of(*sides), np.arange(len(target)))


@pytest.mark.parametrize(
    ("max_tokens", "most"), [(31_250, 1.02), (25_000, 1.05), (12_500, 1.05), (4096, 1.1)]
)
def test_one_shape_holds_nearly_all_passes_with_little_filler(max_tokens, most):
    """This holds even where chance decides whether an update needs one more micro-batch."""
    eager = Runner(None, Route(VariableLengthAttention(256)), None, CPU, max_tokens)
    runner = GraphRunner(eager, None, list(map(news_update, range(32))), 256)
    parts = [part for seed in range(32, 232) for part in runner.micro_batches(news_update(seed))]
    held = [part for part in parts if runner.shape.holds(part, 256)]
    work = [runner.shape.target_tokens / part.target_tokens for part in held]
    assert len(held) > 0.97 * len(parts) and np.mean(work) < most


def test_filler_that_reaches_the_loss_is_noticed():
    forward = ModelWithLoss.forward
    with (
        mock.patch.object(ModelWithLoss, "forward", lambda *given, **_: forward(*given[:4])),
        pytest.warns(UserWarning, match="without a CUDA graph: its loss differs"),
    ):
        assert not recording_updater({}).plan.cuda_graph


def test_the_graph_is_dropped_when_memory_runs_out():
    check_memory = mock.Mock()

    class CrampedRecorder(CpuRecorder):
        def in_parts(self, work):
            (replay,) = super().in_parts(work)
            return [lambda: (check_memory(), replay())]

    updater = recording_updater({"train.max_tokens": 4096}, recorder=CrampedRecorder)
    assert updater.plan.cuda_graph
    check_memory.side_effect = torch.OutOfMemoryError()
    with pytest.warns(UserWarning, match="Out of memory"):
        found = results(updater)
    assert type(updater.runner) is Runner
    assert_close(found, results(an_updater()), atol=1e-5, rtol=1e-4)


def failing(error):
    return lambda _device: mock.Mock(in_parts=mock.Mock(side_effect=error))


@pytest.mark.parametrize(
    ("recorder", "reason"),
    [
        (lambda _device: mock.Mock(in_parts=lambda _work: [lambda: None]), "its .* differs"),
        (failing(RuntimeError("operation not permitted")), "operation not permitted"),
    ],
)
def test_a_graph_that_fails_or_is_wrong_is_named_and_not_used(recorder, reason):
    with pytest.warns(UserWarning, match=f"without a CUDA graph: {reason}"):
        updater = recording_updater({}, recorder=recorder)
    assert_close(results(updater), results(an_updater()), atol=1e-5, rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_lack_of_memory_for_the_graph_is_no_fault():
    assert not recording_updater({}, recorder=failing(torch.OutOfMemoryError())).plan.cuda_graph


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"train.unpadded_attention": False}, "unpadded attention"),
        ({"train.criterion": "own"}, "cross_entropy"),
        ({"train.checkpoint_activations": True}, "checkpoint_activations"),
        ({"optim.name": "own"}, "built-in optimizer"),
    ],
)
def test_a_graph_that_was_asked_for_in_vain_gets_a_warning(settings, reason):
    register("criterion", "own")(lambda logits, target, forward: (logits.sum(), {}))
    register("optimizer", "own")(lambda model, config: torch.optim.SGD(model.parameters()))
    with pytest.warns(UserWarning, match=f"without train.cuda_graph.*{reason}"):
        assert not recording_updater(settings | {"train.cuda_graph": True}).plan.cuda_graph
