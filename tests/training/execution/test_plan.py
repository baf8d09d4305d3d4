"""Test a GPU's routes on meta tensors, or with a plain loop in place of the kernel."""

import dataclasses
import functools
import itertools
import shutil

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.nn import functional as F
from torch.nn.attention.varlen import varlen_attn
from torch.testing import assert_close

from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.config.sections.train import TrainConfig
from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.errors import NmtError
from nmt.model.attention_backends import (
    VariableLengthAttention,
    efficient_attention,
    flash_attention,
)
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.layout import pack as pack_ids
from nmt.model.transformer import Transformer
from nmt.progress import Reporter, Silent
from nmt.training.batches import Batch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.distributed.context import DistributedContext
from nmt.training.execution import runner_factory
from nmt.training.execution.checks import (
    MismatchError,
    check_attention,
    check_under_dropout,
    kernel_tolerance,
)
from nmt.training.execution.plan import (
    ATTENTION_KERNELS,
    Plan,
    compiled_layers,
    compiled_whole,
    project_at_once,
    recomputed,
)
from nmt.training.loss_terms import LossTerms
from tests.helpers import MICRO, Operators, pack, random_model, random_sentences
from tests.training.updates import an_update, an_updater, masked

META = torch.device("meta")
SHAPES = {"base": {}, "big": {"d_model": 1024, "d_ff": 4096, "heads": 16, "dropout": 0.3}}


def looped(
    queries, keys, values, query_offsets, key_offsets, longest, causal, dropout=0.0, bias=None
):
    rows = []
    spans = (itertools.pairwise(offsets.tolist()) for offsets in (query_offsets, key_offsets))
    for (a, b), (c, d) in zip(*spans, strict=True):
        assert max(b - a, d - c) <= longest
        parts = (part.transpose(0, 1) for part in (queries[a:b], keys[c:d], values[c:d]))
        rows.append(F.scaled_dot_product_attention(*parts, None, dropout, causal))
    return torch.cat(rows, dim=1).transpose(0, 1)


def gradients(model, route):
    batch = Batch(*pack(random_sentences([4, 9, 2])), *pack(random_sentences([7, 3, 5], seed=1)))
    with_loss = ModelWithLoss(model, TrainConfig(), torch.float32)
    torch.manual_seed(0)
    loss = with_loss(batch.along(route), torch.ones(()), 1).loss
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
def test_unpadded_attention_gives_the_same_gradients(positions):
    model, calls = random_model(positions=positions), []
    counting = VariableLengthAttention(9, lambda *a: calls.append(1) or looped(*a))
    assert_close(gradients(model, Route(counting)), gradients(model, Route()), atol=1e-5, rtol=1e-4)
    assert len(calls) == 6


@pytest.mark.parametrize("attention_bias", [False, True])
def test_one_product_for_the_source_and_a_score_bias_give_the_same_gradients(attention_bias):
    model = random_model(positions="relative", attention_bias=attention_bias)
    route = Route(VariableLengthAttention(9, masked), project_sources=project_at_once)
    assert_close(gradients(model, route), gradients(model, Route()), atol=1e-5, rtol=1e-4)


def passes_the_check(kernel, dtype, **architecture):
    model = random_model(d_model=64, heads=4, **architecture)
    try:
        check_attention(VariableLengthAttention(200, kernel), model, dtype)
    except RuntimeError as error:
        assert "differs from the plain one" in str(error)
        return False
    return True


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_check_allows_rounding_and_no_more(dtype):
    slightly_off = 1 + 3 * kernel_tolerance(dtype)

    def with_wrong_gradient(queries, *rest):
        scaled = queries * slightly_off
        return looped(scaled + (queries - scaled).detach(), *rest)

    def wrong_when_long(*arguments):
        return looped(*arguments) * (2 if arguments[3].diff().max() > 128 else 1)

    assert passes_the_check(looped, dtype)
    assert not passes_the_check(lambda *a: looped(*a[:-3], False), dtype)
    assert not passes_the_check(lambda *a: looped(*a) * slightly_off, dtype)
    assert not passes_the_check(with_wrong_gradient, dtype)
    assert not passes_the_check(wrong_when_long, dtype)


def test_the_check_finds_a_lost_score_bias_and_masks_that_differ_between_the_passes():
    def with_new_masks(*arguments):
        first, second = looped(*arguments), looped(*arguments)
        return first.detach() + (second - second.detach())

    assert passes_the_check(masked, torch.float32, positions="relative", attention_dropout=0.1)
    assert not passes_the_check(
        lambda *a: masked(*a[:-1], 0 * a[-1] if a[-1] is not None else None),
        torch.float32,
        positions="relative",
    )
    assert not passes_the_check(with_new_masks, torch.float32, attention_dropout=0.1)


@pytest.mark.parametrize("causal", [False, True])
def test_the_kernel_gets_what_pytorchs_own_function_gives_it(causal, monkeypatch):
    calls, real = [], torch.ops.aten._flash_attention_forward
    names = [argument.name for argument in real.default._schema.arguments]

    def recording(*arguments, **options):
        calls.append(dict(zip(names, arguments, strict=False)) | options)
        return [torch.zeros(5, 2, 8) for _ in range(5)]

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", recording)
    tensors = [*torch.zeros(3, 5, 2, 8), *torch.tensor([[0, 2, 5], [0, 1, 5]], dtype=torch.int32)]
    flash_attention(*tensors, 9, causal, 0.0, None)
    varlen_attn(*tensors, 9, 9, window_size=(-1, 0 if causal else -1))
    ours, theirs = calls
    assert_close(ours, {name: theirs[name] for name in ours})


def on_meta(size, **changes):
    tokens = TokenConfig(37_001, 37_001, 0, 1, 3, 2)
    with META:
        model = Transformer(
            ModelConfig(Architecture(**SHAPES[size], **changes), tokens, SearchConfig())
        )
    return model.to(META)


def backward_on_meta(model, route, sentences=900, seed=0, criterion="cross_entropy", wrap=None):
    """The weights are bf16, since there is no autocast for meta tensors."""
    lengths = np.random.default_rng(seed).integers(2, 55, (2, sentences))
    source, target = (pack_ids(np.zeros(side.sum(), np.int64), side, META) for side in lengths)
    batch, scale = Batch(*source, *target).along(route), torch.ones((), device=META)
    model.zero_grad()
    with_loss = ModelWithLoss(model, TrainConfig(criterion=criterion), torch.float32)
    is_real = torch.ones_like(batch.target, dtype=torch.bool) if wrap else None
    (wrap(with_loss) if wrap else with_loss)(batch, scale, 1, is_real)[0].backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())


@pytest.mark.parametrize("size", SHAPES)
def test_the_papers_models_go_forward_and_backward_in_few_operators(size):
    model = on_meta(size)
    with Operators() as operators:
        backward_on_meta(model, Route(VariableLengthAttention(256)))
    calls = operators.calls
    assert calls["_flash_attention_forward"] == calls["_flash_attention_backward"] == 18
    assert calls.total() <= 1450 and not Operators.WAITING & set(calls)


def test_the_memory_efficient_kernel_gets_shapes_that_it_takes():
    with Operators() as operators:
        backward_on_meta(on_meta("base"), Route(VariableLengthAttention(256, efficient_attention)))
    assert operators.calls["_efficient_attention_backward"] == 18


@pytest.mark.parametrize(("queries", "keys"), [(5, 300), (300, 7)])
def test_the_memory_efficient_kernel_gets_no_length_beyond_its_batch(monkeypatch, queries, keys):
    real, calls = torch.ops.aten._efficient_attention_forward, []
    names = [argument.name for argument in real.default._schema.arguments]

    def recording(*arguments):
        calls.append(dict(zip(names, arguments, strict=False)))
        return real(*arguments)

    monkeypatch.setattr(torch.ops.aten, "_efficient_attention_forward", recording)
    tensors = [torch.zeros(tokens, 2, 8, device=META) for tokens in (queries, keys, keys)]
    tensors += torch.zeros(2, 3, dtype=torch.int32, device=META)
    efficient_attention(*tensors, 256, False, 0.0, None)
    (call,) = calls
    assert (call["max_seqlen_q"], call["max_seqlen_k"]) == (min(queries, 256), min(keys, 256))
    with pytest.raises(NotImplementedError, match="takes no dropout"):
        efficient_attention(*tensors, 256, False, 0.1, None)


@pytest.mark.parametrize(
    ("hip", "dropout", "operator"),
    [("7.1", 0.0, "_varlen_attn"), ("7.1", 0.1, "_flash"), (None, 0.0, "_flash")],
)
def test_on_rocm_the_compiler_gets_the_operator_that_knows_its_shapes(
    monkeypatch, hip, dropout, operator
):
    graphs = []
    tensors = [*torch.zeros(3, 5, 2, 8, device=META), *torch.zeros(2, 3, device=META).int()]
    torch.compiler.reset()
    monkeypatch.setattr(torch.version, "hip", hip)
    compiled = torch.compile(
        flash_attention, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph
    )
    assert compiled(*tensors, 9, True, dropout, None).shape == (5, 2, 8)
    assert operator in graphs[0]


@pytest.mark.parametrize(
    ("kernel", "criterion", "layers"),
    [
        ("triton", "rdrop", 1),
        pytest.param("flash", "simcut", 1, marks=pytest.mark.slow),
        pytest.param("triton", "cross_entropy", 6, marks=pytest.mark.slow),
    ],
)
def test_the_whole_pass_compiles_as_one_graph(kernel, criterion, layers):
    if kernel == "triton":
        pytest.importorskip("triton")
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph.code)
        outputs = [node and node.meta["val"] for node in graph.graph.output_node().args[0]]
        # The kernels cannot run here, so each graph only gives tensors of the right shapes.
        return make_boxed_func(
            lambda *_: [
                x
                if x is None
                else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=META)
                for x in outputs
            ]
        )

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=keep, bw_compiler=keep)
    attention = VariableLengthAttention(256, ATTENTION_KERNELS[kernel]())
    route = Route(attention, project_sources=project_at_once, residual_dtype=torch.float32)
    model = on_meta("base", encoder_layers=layers, decoder_layers=layers)
    wrap = functools.partial(compiled_whole, backend=backend)
    backward_on_meta(model, route, criterion=criterion, wrap=wrap)
    forward, backward = graphs
    assert (
        "embedding" in forward and "nmt.fused_loss" in forward and "attention_backward" in backward
    )


@pytest.mark.parametrize("size", ["base", pytest.param("big", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "wrap", [lambda run: run, pytest.param(recomputed, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("kernel", ["flash", pytest.param("efficient", marks=pytest.mark.slow)])
def test_unpadded_layers_compile_whole_and_once_for_all_shapes(size, wrap, kernel):
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph.code)
        return make_boxed_func(graph.forward)

    torch.compiler.reset()
    compiled = wrap(compiled_layers(backend=aot_autograd(fw_compiler=keep, bw_compiler=keep)))
    attention = VariableLengthAttention(256, ATTENTION_KERNELS[kernel]())
    model, route = on_meta(size), Route(attention, compiled)
    for seed, sentences in enumerate([900, 311, 7]):
        backward_on_meta(model, route, sentences, seed)
    # Forward and backward, for the encoder's layers and for the decoder's.
    assert len(graphs) == 4 and all(f"_{kernel}_attention" in code for code in graphs)


def test_padded_layers_compile_once_too_and_change_nothing(monkeypatch):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(runner_factory, "compiled_layers", lambda: compiled_layers(backend=backend))
    settings = ({"train.max_tokens": 4096, "train.compile": each} for each in (True, None))
    compiled, plain = map(an_updater, settings)
    for updater in (compiled, plain):
        updater.warm_up(14, [an_update()])
        for step in range(1, 9):
            updater.update(an_update(5 + step, seed=step), step, 1.0)
    assert len(graphs) == 2 and compiled.plan.compiled and not plain.plan.compiled
    assert compiled.take_statistics() == pytest.approx(plain.take_statistics())


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [(lambda layer, *a: layer(*a).roll(1, 0), "differs from the"), (lambda *_: 1 / 0, "by zero")],
)
def test_a_compiler_that_fails_or_is_wrong_is_named_and_not_used(
    monkeypatch, dropout, fault, reason
):
    def warmed_up(run_layer):
        monkeypatch.setattr(runner_factory, "compiled_layers", lambda: run_layer)
        settings = {"train.compile": True, "train.max_tokens": 4096}
        updater = an_updater(settings, reporter=Reporter(quiet=True), dropout=dropout)
        updater.warm_up(14, [an_update()])
        return updater

    assert warmed_up(lambda layer, *arguments: layer(*arguments)).plan.compiled
    with pytest.warns(UserWarning, match=f"without train.compile.*{reason}"):
        updater = warmed_up(fault)
    assert updater.runner.route.run_layer is not fault and updater.model.training


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_a_gradient_of_the_wrong_size_is_found_under_dropout_with_bf16s_tolerance(factor):
    plain = an_updater(dropout=0.1).runner

    def scaled_by(factor):
        def loss_of(*arguments):
            result = plain.loss_of(*arguments)
            return result._replace(loss=factor * result.loss)

        return dataclasses.replace(plain, loss_of=loss_of)

    rest = plain, an_update(), torch.bfloat16, 0.25
    check_under_dropout(scaled_by(1), *rest)
    with pytest.raises(MismatchError, match="gradient's norm differs"):
        check_under_dropout(scaled_by(factor), *rest)


@pytest.mark.parametrize("option", ["half_residuals", "fp8"])
def test_a_lower_precision_comes_near_bf16_and_leaves_the_model_as_it_is(option):
    if option == "fp8":
        pytest.importorskip("torchao")
    found = []
    for settings in ({}, {f"train.{option}": True}):
        updater = an_updater(settings | {"train.precision": "bf16"}, d_ff=32)
        updater.warm_up(14, [an_update()])
        updater.update(an_update(), 1, 1.0)
        found.append(torch.cat([each.grad.flatten() for each in updater.parameters]))
    assert 1e-4 < (found[1] - found[0]).norm() / found[0].norm() < 0.3
    assert list(map(type, updater.model.modules())) == list(map(type, random_model().modules()))
    with pytest.raises(NmtError, match=f"train.{option} needs `train.precision=bf16`"):
        an_updater({f"train.{option}": True})


def test_recomputed_layers_keep_far_less_and_give_the_same_gradients_with_dropout():
    model, kept = random_model(dropout=0.3, encoder_layers=4, decoder_layers=4).train(), []

    def counted(route):
        kept.append(0)

        def keep(tensor):
            kept[-1] += tensor.numel() * (not isinstance(tensor, torch.nn.Parameter))
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return gradients(model, route)

    assert_close(counted(Route(run_layer=recomputed())), counted(Route()), atol=0, rtol=0)
    assert kept[0] < kept[1] / 5


def test_checkpointed_activations_give_the_same_run(toy):
    command = f"train {MICRO} train.max_steps=3 search.max_len_b=1 --run"
    toy(f"{command} plain")
    toy(f"{command} lean --checkpoint-activations")
    assert toy.weights("plain") == toy.weights("lean")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
def test_inductor_trains_with_checkpointed_activations(toy):
    command = f"train {MICRO} model.dropout=0 train.max_steps=5 search.max_len_b=1 --run"
    toy(f"{command} plain")
    errors = toy(f"{command} fast train.compile=true --checkpoint-activations").stderr
    assert "Training without" not in errors
    assert toy.log("fast")[-1]["loss"] == pytest.approx(toy.log("plain")[-1]["loss"], abs=1e-3)


@pytest.mark.parametrize(("room", "parts"), [(100_000, 1), (1300, 2), (700, 4)])
def test_a_gpus_micro_batch_is_as_large_as_fits(monkeypatch, room, parts):
    forward, sizes = ModelWithLoss.forward, []

    def cramped(self, batch, *rest, **options):
        if len(batch.target) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(batch.target))
        return forward(self, batch, *rest, **options)

    monkeypatch.setattr(ModelWithLoss, "forward", cramped)
    monkeypatch.setattr(runner_factory.checks, "check_attention", lambda *_: None)
    config, on_meta = build(Config, {"train.max_length": 14}), DistributedContext(META)
    factory = runner_factory.RunnerFactory(
        random_model().to(META), LossTerms(), config, "float32", on_meta, Silent()
    )
    runner = factory.make(Plan("flash"), 14, [update := an_update(250)])
    trial = min(sizes[-2:])
    sizes.clear()
    runner(update, torch.zeros((), device=META), 1, seed=1)
    assert 1900 < sum(sizes) < 2100 and parts <= len(sizes) <= parts + (parts > 1)
    assert trial > 1.1 * max(sizes)
