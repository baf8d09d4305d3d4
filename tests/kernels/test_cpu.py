"""These tests compare the CPU's kernels with PyTorch, on odd shapes and for other processors."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from nmt import registry
from nmt.config.sections.search import SearchConfig
from nmt.kernels.cpu import running, team
from nmt.kernels.cpu.packed_linear import PackedMatrices, padded
from nmt.kernels.cpu.softmax import add_log_probs
from nmt.kernels.cpu.tiles import INPUT_LEVELS
from nmt.kernels.cpu.top_k import top_k_log_probs
from nmt.kernels.jit import EntryPoint
from nmt.model.packing import PackedLinear
from nmt.model.packing import pack as pack_model
from nmt.progress import Reporter
from nmt.search import cpu_model, scheduling
from nmt.search.beams import Request
from nmt.search.cpu_model import CpuModel
from nmt.search.decoder import Decoder
from tests.helpers import EOS, random_model
from tests.kernels.processes import other_builds, python, run_in_build
from tests.search.common import BANNED, assert_same_results, mixed_requests

BEST_TOKENS = EntryPoint(top_k_log_probs)


def on_kernels(*models):
    return Decoder(models, kernels=list(map(CpuModel, models)))


def packed(weight, bias, is_int8):
    return PackedLinear(PackedMatrices([weight.shape], is_int8), weight, bias)


def rounded(matrix, levels):
    scales = matrix.abs().amax(1, keepdim=True) / levels
    return (matrix / scales).round() * scales


@given(*[st.integers(1, n) for n in (200, 150, 150)], st.booleans(), st.booleans())
def test_a_product_equals_pytorchs(rows, inputs, outputs, has_bias, is_int8):
    torch.manual_seed(rows)
    x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
    layer = packed(weight, bias := torch.randn(outputs) if has_bias else None, is_int8)
    found = layer(x)
    assert found[-1:].equal(layer(x[-1:]))
    if is_int8:
        x, weight = rounded(x, INPUT_LEVELS), rounded(weight, 127)
    # An input that lies halfway between two levels may be rounded either way.
    assert (found - F.linear(x, weight, bias)).abs().amax(1).quantile(0.9) < 1e-4
    assert_close(found, F.linear(x, weight, bias), atol=0.3 if is_int8 else 1e-4, rtol=0)
    assert_close(layer.rows(torch.arange(outputs)), weight)


@pytest.mark.parametrize("is_int8", [False, True])
def test_extreme_inputs_neither_saturate_nor_hide_a_nan(is_int8):
    layer = packed(torch.ones(3, 4096), torch.tensor([1.0, 2.0, 3.0]), is_int8)
    x = torch.tensor([1.0, -1.0, 0.0, 1.0])[:, None].repeat(1, 4096)
    x[3, 77] = torch.nan
    expected = torch.tensor([4096.0, -4096.0, 0.0, torch.nan])[:, None] + layer.bias
    assert_close(layer(x), expected, equal_nan=True)


SHAPES = st.fixed_dictionaries(
    {
        "d_model": st.sampled_from([6, 16, 34, 70]),
        "heads": st.integers(1, 9),
        "d_k": st.sampled_from([2, 16, 22, 36]),
        "d_v": st.sampled_from([1, 16, 37]),
        "d_ff": st.integers(1, 140),
        "decoder_d_ff": st.none() | st.integers(1, 140),
        "tie_embeddings": st.sampled_from(["all", "target", "inputs", "none"]),
        **{
            kind: st.sampled_from(registry.names(kind))
            for kind in ("activation", "norm", "positions")
        },
        "feed_forward": st.sampled_from(["standard", "gated"]),
        **dict.fromkeys(
            ["pre_norm", "embedding_norm", "scale_output", "output_bias", "attention_bias"],
            st.booleans(),
        ),
    }
)
OPTIONS = st.fixed_dictionaries(
    {
        "beam": st.integers(1, 5),
        "stop": st.sampled_from(["bound", "first", "estimate"]),
        "no_repeat_ngram": st.none() | st.integers(1, 3),
    }
)


@settings(max_examples=40)
@given(SHAPES, OPTIONS)
def test_the_kernels_search_as_the_models_own_layers_do(shape, options):
    model, config = random_model(**shape), SearchConfig(max_len_a=1, max_len_b=6, **options)
    assert on_kernels(model).stepwise_error() < 1e-4
    pack_model(loaded := copy.deepcopy(model), "float32")
    found, expected = (
        scheduling.search(decoder, mixed_requests(4), BANNED, config)
        for decoder in (on_kernels(loaded), Decoder.plain([model]))
    )
    assert_same_results(found, expected)


@pytest.mark.parametrize(
    "tokens", [{}, {"renormalise": True}, {"forced_end_is_free": True, "start_id": None}]
)
def test_the_best_tokens_of_a_large_vocabulary(tokens):
    model = random_model(vocab_size=1003, output_bias=True)
    model.output_bias.data[[*BANNED, 1002]] += 3
    object.__setattr__(
        model.config, "tokens", type(model.config.tokens)(**vars(model.config.tokens) | tokens)
    )
    config = SearchConfig(beam=7, nbest=7, max_len_b=3, no_repeat_ngram=2)
    found, expected = (
        scheduling.search(decoder, mixed_requests(5), BANNED, config)
        for decoder in (on_kernels(model), Decoder.plain([model]))
    )
    assert_same_results(found, expected)
    assert found[0][0].token_scores == pytest.approx(expected[0][0].token_scores, abs=1e-4)


@given(st.integers(1, 300), st.integers(1, 4), st.sampled_from([0.1, 3, 200]))
def test_an_ensembles_log_probabilities_equal_pytorchs(size, members, spread):
    torch.manual_seed(size)
    logits, found = spread * torch.randn(members, 3, padded(size)), torch.empty(3, size)
    logits[:, :, 1:2] = -torch.inf
    expected = logits[..., :size].double().log_softmax(2).logsumexp(0) - np.log(members)
    for member, own in enumerate(logits.numpy()):
        add_log_probs(own, size, member, members, found.numpy())
    assert_close(found, expected.float())


@given(st.integers(1, 300), st.integers(1, 80), st.sampled_from([2, 1000]))
def test_the_best_tokens_are_pytorchs_and_the_first_of_equals_wins(size, k, levels):
    torch.manual_seed(size)
    logits = torch.randint(levels, (padded(size) + 64,)) / levels
    expected = logits[:size].log_softmax(0).index_fill(0, torch.tensor(0), -torch.inf)
    order = expected.argsort(descending=True, stable=True)[: min(k, size - 1)]
    gains, tokens, rules = np.empty(k, np.float32), np.empty(k, np.int64), np.int32([-1, 0, 0])
    BEST_TOKENS(logits.numpy(), size, np.int64([0]), rules, 0, False, gains, tokens)
    assert tokens[: len(order)].tolist() == order.tolist()
    assert_close(
        torch.from_numpy(gains), F.pad(expected[order], (0, k - len(order)), value=-np.inf)
    )


@settings(max_examples=20)
@given(SHAPES)
def test_keys_and_values_in_bf16_stay_near_the_int8_layers_own(shape):
    pack_model(model := random_model(**shape | {"d_model": 70, "d_v": shape["d_k"]}), "int8")
    assert on_kernels(model).stepwise_error() < 0.1


def test_int8_bears_a_few_huge_inputs_of_the_output_layer_as_t5_has():
    model = random_model(vocab_size=500, d_model=64, pre_norm=True)
    model.decoder.final_norm.weight.data[:3] *= 200
    model.output_weight.data[:, :3] /= 200
    states, ids = model.decoder.final_norm(torch.randn(50, 64)).detach(), torch.arange(500)
    logits, table = model.logits(states).detach(), model.output_weight.detach().clone()
    pack_model(model, "int8")
    assert (model.logits(states) - logits).std() < 0.03 * logits.std()
    assert (model.output_layer.rows(ids) - table).std() < 0.02 * table.std()
    assert on_kernels(model).stepwise_error() < 0.05


def test_a_cancelled_state_takes_no_further_step():
    with pytest.raises(InterruptedError), on_kernels(random_model()).state() as state:
        state.cancel()
        state.encode([[4]], in_use=[])


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_neither_the_batch_nor_helping_threads_change_a_bit(monkeypatch, precision):
    pack_model(model := random_model(vocab_size=900, d_model=128, d_ff=1024), precision)
    decoder, config, requests = on_kernels(model), SearchConfig(max_len_b=4), mixed_requests(9)
    alone = [scheduling.search(decoder, [each], BANNED, config)[0] for each in requests]
    assert scheduling.search(decoder, requests, BANNED, config) == alone

    boards, new_board = [], team.new_board
    running.help_with_products(*np.zeros((2, 1), np.float32), new_board(False))  # This compiles it.
    monkeypatch.setattr(
        team, "new_board", lambda is_open: boards.append(new_board(is_open)) or boards[-1]
    )
    monkeypatch.setattr(cpu_model, "_LARGE_MODEL", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert scheduling.search(decoder, requests, BANNED, config) == alone
    assert any(board[team.DONE] for board in boards)


@pytest.mark.parametrize(
    "wrong", [Request([4, 10**6]), Request([-1]), Request([4], prefix=[10**6])]
)
def test_an_id_outside_the_vocabulary_reaches_no_kernel(wrong):
    with pytest.raises(IndexError, match="out of range"):
        scheduling.search(on_kernels(random_model()), [wrong], BANNED, SearchConfig())


def test_an_entry_outside_the_cache_reaches_no_kernel():
    with on_kernels(random_model()).state() as state:
        source, one = state.encode([[4]], in_use=[]), np.ones(1, np.int64)
        with pytest.raises(IndexError, match="out of range"):
            state.step([one * EOS, one * 0, np.array([[10**6]]), one * 2, source])


def test_a_first_search_may_use_every_entry_that_it_was_given():
    requests, config = [Request([4], prefix=[5] * 30)] * 3, SearchConfig(beam=1, max_len_b=1)
    found = scheduling.search(on_kernels(random_model()), requests, BANNED, config)
    assert [own[0].ids[:30] for own in found] == [[5] * 30] * 3


@pytest.mark.parametrize(
    "huge", [{"max_len_b": 2**63 - 1}, {"max_len_a": 1e30}, {"no_repeat_ngram": 10**20}]
)
def test_a_huge_limit_is_no_limit(huge):
    decoder, requests = on_kernels(random_model(max_positions=20)), mixed_requests(2)
    expected = scheduling.search(decoder, requests, BANNED, SearchConfig())
    assert scheduling.search(decoder, requests, BANNED, SearchConfig(**huge)) == expected


def test_pytorchs_default_type_does_not_matter():
    model = random_model()
    expected = scheduling.search(on_kernels(model), mixed_requests(2), BANNED, SearchConfig())
    torch.set_default_dtype(torch.float64)
    try:
        found = scheduling.search(on_kernels(model), mixed_requests(2), BANNED, SearchConfig())
    finally:
        torch.set_default_dtype(torch.float32)
    assert found == expected


def test_a_hook_sends_a_model_to_the_plain_step():
    model = random_model()
    assert Decoder.fastest([model], Reporter()).kernels
    model.decoder.layers[0].feed_forward.register_forward_hook(lambda _, __, y: -y)
    decoder = Decoder.fastest([model], Reporter())
    assert not decoder.kernels and decoder.stepwise_error() < 1e-5


@pytest.mark.slow
@other_builds
def test_all_of_this_holds_for_other_builds(variables):
    assert " passed" in run_in_build(__file__, variables)


FOR_ARM = """
import sys, numba
from llvmlite import binding
from nmt.kernels.cpu import tiles
tiles.FEATURES, tiles._SUMS = set(sys.argv[1:]), 6
captured, optimise = [], numba.core.codegen.CPUCodeLibrary.add_ir_module
def capture(library, module):
    if "fmuladd" in str(module):
        binding.initialize_all_targets(), binding.initialize_all_asmprinters()
        module.triple, module.data_layout = "aarch64-unknown-linux-gnu", ""
        features = ",".join(f"+{each}" for each in sys.argv[1:])
        machine = binding.Target.from_triple(module.triple).create_target_machine(features=features)
        print(machine.emit_assembly(binding.parse_assembly(str(module))))
        sys.exit()
    optimise(library, module)
numba.core.codegen.CPUCodeLibrary.add_ir_module = capture
numba.njit("void(f4[::1], i8)")(lambda a, n: tiles.multiply_panel(a, n, n, n, a, n, n, n, n, n, n))
"""


@pytest.mark.slow
@pytest.mark.parametrize("features", [["neon"], ["neon", "dotprod"]])
def test_the_products_compile_for_arm(features):
    assembly = python("-c", FOR_ARM, *features)
    assert "fmla" in assembly and ("sdot" in assembly) == ("dotprod" in features)


ONE_PRODUCT = """
import torch
from nmt.kernels.cpu.program import run_program
from tests.kernels.test_cpu import packed
print(run_program.needs_compiling, packed(torch.ones(1, 3), None, False)(torch.ones(1, 3)).item())
print(bool(run_program._compiled.stats.cache_hits))
"""


@pytest.mark.slow
def test_the_cache_survives_a_race_damage_another_processor_and_a_lack_of_room(tmp_path):
    def run(**variables):
        return python("-c", ONE_PRODUCT, **{"NUMBA_CACHE_DIR": str(tmp_path)} | variables).split()

    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: run()[1:], range(2)))
    assert sorted(both) == [["3.0", "False"], ["3.0", "True"]]
    assert run() == ["False", "3.0", "True"]
    (code,) = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:5000] + bytes(100) + code.read_bytes()[5100:])
    assert run() == ["True", "3.0", "False"]
    assert run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == ["True", "3.0", "False"]
    assert run() == ["False", "3.0", "True"]
    for lock in tmp_path.rglob("run"):  # As in a read-only cache, the lock cannot be taken.
        lock.with_suffix(".lock").unlink(missing_ok=True)
        lock.with_suffix(".lock").mkdir()
    assert run() == ["False", "3.0", "True"]
    assert run(NUMBA_CACHE_DIR=str(code / "under a file")) == ["True", "3.0", "False"]
