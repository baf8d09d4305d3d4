"""Compare updates that have loss terms with a plain reference, which takes one pair at a time."""

import contextlib
import copy
import functools
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from nmt import NmtError, register
from nmt.parts import FeedForward, add_term
from nmt.progress import Reporter
from nmt.training.criteria import ModelWithLoss
from nmt.training.distributed import gradients
from nmt.training.distributed.workers import run_in_processes
from nmt.training.execution import cpu_modules, plan, runner_factory
from nmt.training.execution.plan import Plan
from tests.helpers import pack
from tests.recording import CpuRecorder
from tests.training.updates import CPU, an_update, an_updater, as_on_a_gpu, sentence_pairs

USUAL = [an_update(20, seed) for seed in range(8)]
PROBE = {"train.loss_terms": ["probe"]}
GRAPH = Plan("flash", cuda_graph=True)


class Probe(nn.Module):
    """Any filler would change this term, even a row of zeros. It also reads a value on the host."""

    def __init__(self, config, width: int = 3):
        super().__init__()
        self.head = nn.Linear(config.d_model, width)

    def forward(self, output, batch):
        assert batch.source_layout.lengths.sum().item() == len(output.encoder_states)
        sources = self.head(batch.source_layout.mean(output.encoder_states))
        targets = self.head(output.decoder_states)
        return (targets - sources[batch.target_layout.sentences] + 1).square().sum() / 10


class Switch(nn.Module):
    """Each token takes one of two experts. The third never gets any."""

    def __init__(self, config, d_ff):
        super().__init__()
        self.gate = nn.Linear(config.d_model, 2)
        self.experts = nn.ModuleList(FeedForward(config, d_ff) for _ in range(3))

    def forward(self, x):
        scores, result = self.gate(x), torch.zeros_like(x)
        self.term = scores.logsumexp(1).square().sum()
        add_term("z", self.term)
        for number, expert in enumerate(self.experts):
            if (rows := scores.argmax(1) == number).any():
                result[rows] = expert(x[rows])
        return result


@pytest.fixture(autouse=True)
def plugins():
    register("loss_term", "probe")(Probe)
    register("feed_forward", "switch")(Switch)


def reference(updater, count, seed):
    """Return the gradients and the log of an update, without any runner, layout or collecting."""
    model, head = updater.model, getattr(updater.terms.by_name.get("probe"), "head", None)
    sums = {}
    for source, target in zip(*sentence_pairs(count, seed), strict=True):
        encoded, decoded, _ = model(*pack([source]), *pack([target]))
        logits, gold = model.logits(decoded), torch.tensor(target)
        own = {"loss": F.cross_entropy(logits, gold, reduction="sum", label_smoothing=0.1)}
        if head:
            own["probe"] = (head(decoded) - head(encoded.mean(0)) + 1).square().sum() / 10
        if blocks := [each for each in model.modules() if isinstance(each, Switch)]:
            own["z"] = sum(block.term for block in blocks)
        own["loss"] = sum(own.values())
        sums = {name: sums.get(name, 0) + value for name, value in own.items()}
    means = {name: value / an_update(count, seed).target_tokens for name, value in sums.items()}
    found = torch.autograd.grad(means["loss"], updater.parameters, materialize_grads=True)
    return list(found), {name: value.item() for name, value in means.items()}


def assert_like_reference(updater, counts=(20, 45, 1), tolerance=1e-4):
    """With a graph, the first update fits it, and the second is too large."""
    for step, count in enumerate(counts, 1):
        expected, means = reference(updater, count, 20 + step)
        updater.update(an_update(count, 20 + step), step, rate_factor=0.0)
        found = torch.cat([each.grad.flatten() for each in updater.parameters])
        expected = torch.cat([each.flatten() for each in expected])
        assert (found - expected).norm() < tolerance * expected.norm()
        logged = updater.take_statistics()
        assert {name: logged[name] for name in means} == pytest.approx(means, rel=tolerance)


def warmed_up(settings, distributed=CPU, earlier=None, recorder=CpuRecorder, **architecture):
    with as_on_a_gpu(recorder) if earlier and earlier.cuda_graph else contextlib.nullcontext():
        updater = an_updater(settings, distributed, Reporter(quiet=True), **architecture)
        updater.warm_up(14, USUAL, earlier=earlier)
    return updater


@pytest.mark.parametrize("max_tokens", [14, 4096])
def test_a_term_keeps_the_cpus_kernels_and_does_not_depend_on_micro_batches(max_tokens):
    updater = warmed_up(PROBE | {"train.max_tokens": max_tokens}, pre_norm=True)
    assert updater.plan == Plan("numba", cpu_kernels=True)
    assert_like_reference(updater)


def test_in_bf16_a_term_computes_in_float32_and_sees_no_filler(monkeypatch):
    monkeypatch.setattr(cpu_modules, "BEATS_PYTORCH", False)
    updater, types = warmed_up(PROBE | {"train.precision": "bf16"}), set()
    assert updater.runner.pads_to_buckets and updater.plan.cpu_kernels
    updater.terms.probe.head.register_forward_hook(lambda _, __, y: types.add(y.dtype))
    assert_like_reference(updater, tolerance=0.05)
    assert types == {torch.float32}


def test_in_fp16_a_terms_gradient_is_scaled_like_the_others():
    updater = an_updater(PROBE | {"train.precision": "fp16"})
    updater.scaler.scale.fill_(256.0)
    assert_like_reference(updater, counts=[5], tolerance=0.02)


@pytest.mark.parametrize("frozen", [[], ["encoder", "embeddings"], ["*coder", "embeddings"]])
def test_a_term_keeps_the_graph_and_sees_no_filler(frozen):
    recorder = CpuRecorder(None)
    settings = PROBE | {"train.freeze": frozen, "train.max_tokens": 4096, "train.ema_decay": 0.9}
    updater = warmed_up(settings, earlier=GRAPH, recorder=lambda _: recorder)
    assert updater.plan == GRAPH
    before = recorder.replays
    assert_like_reference(updater, counts=[20])
    assert recorder.replays == before + 2  # The term runs between the graph's two parts.
    assert_like_reference(updater)
    updater.runner = updater.runner.smaller(30)
    assert_like_reference(updater, counts=[20])


def test_a_term_with_chance_and_a_memory_passes_the_checks():
    @register("loss_term", "half")  # A module has a method of this name.
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("tokens", torch.zeros(()))

        def forward(self, output, batch):
            self.tokens += len(batch.target)
            noise = torch.rand_like(output.decoder_states)
            return (output.decoder_states * noise).square().sum() * self.tokens.sqrt()

    updater = warmed_up({"train.loss_terms": ["half"]}, earlier=GRAPH, dropout=0.1)
    assert updater.plan == GRAPH and updater.state()["loss_terms.half.tokens"] == 0


def check_in_a_process(distributed):
    """In the update of one pair, a process has no share."""
    with mock.patch.object(gradients, "_FEWEST_ELEMENTS", 1):
        assert_like_reference(updater := warmed_up(PROBE, distributed, GRAPH))
        assert updater.plan == GRAPH
        settings = PROBE | {"train.checkpoint_activations": True}
        assert_like_reference(warmed_up(settings, distributed, feed_forward="switch"))
    return "checked"


@pytest.mark.slow
def test_two_processes_give_the_same_update():
    assert run_in_processes(check_in_a_process, 2, 120) == "checked"


@pytest.mark.parametrize("recomputes", [False, True])
def test_a_layers_term_counts_once(recomputes):
    settings = {"train.checkpoint_activations": recomputes}
    assert_like_reference(warmed_up(settings, feed_forward="switch"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_both_kinds_of_term_go_with_compilation(monkeypatch):
    torch.compiler.reset()
    in_layers = functools.partial(plan.compiled_layers, backend="aot_eager")
    monkeypatch.setattr(runner_factory, "compiled_layers", in_layers)
    small = {"encoder_layers": 1, "decoder_layers": 1}
    settings = PROBE | {"train.compile": True, "train.max_tokens": 4096}
    # Only a CUDA graph takes the whole pass compiled, and its stand-in rules compilation out.
    updater = an_updater(settings, **small)
    whole = ModelWithLoss(updater.model, updater.config.train, torch.float32).eval()
    given = an_update().on(CPU.device), torch.ones(()), 1
    states = plan.compiled_whole(whole, "aot_eager")(*given).output.encoder_states
    assert states.requires_grad
    torch.testing.assert_close(states, whole(*given).output.encoder_states)
    settings |= {"train.checkpoint_activations": True}
    updater = warmed_up(settings, feed_forward="switch", **small)
    assert updater.plan.compiled
    assert_like_reference(updater, counts=[20])


@pytest.mark.parametrize("criterion", ["rdrop", "simcut", "distillation"])
def test_terms_add_to_any_criterion_from_its_first_pass(criterion):
    def results(settings):
        updater = an_updater(settings, feed_forward="switch")
        updater._factory.exact.teachers.models = [copy.deepcopy(updater.model)]
        updater.update(an_update(), 1, rate_factor=0.0)
        return updater.model.decoder.layers[0].self_attention.output.weight.grad, (
            updater.take_statistics()
        )

    (plain, logged), (with_probe, with_term) = results({}), results(PROBE)
    other = {"train.criterion": criterion}
    (before, first), (after, second) = results(other), results(other | PROBE)
    assert_close(after - before, with_probe - plain, atol=1e-5, rtol=1e-3)
    assert second["loss"] - first["loss"] == pytest.approx(with_term["probe"], rel=1e-4)
    assert (second["z"], second["probe"]) == pytest.approx((logged["z"], with_term["probe"]))


def test_a_mean_in_place_of_a_sum_is_noticed():
    register("loss_term", "mean")(lambda output, batch: output.encoder_states.square().mean())
    register("activation", "noisy")(lambda x: add_term("size", x.abs().mean()) or x)
    with pytest.warns(UserWarning) as warnings:
        warmed_up({"train.loss_terms": ["mean", "probe"]}, earlier=Plan(), activation="noisy")
    assert [str(each.message).split(" does not grow")[0] for each in warnings] == [
        "The term size",
        "The term mean",
    ]


def test_a_term_that_has_changed_its_shape_is_named():
    stored = an_updater(PROBE).terms.state_dict()
    wider = an_updater(PROBE | {"train.parts.probe.width": 4})
    with pytest.raises(
        NmtError, match=r"probe has changed .* probe.head.bias was \[3\] and is \[4"
    ):
        wider.terms.restore(stored)
