"""These tests cover `make gpu-check`: its turns, its table, and its GPU code on stand-ins."""

import functools
import json
import math
import os
import re
import signal
import time
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

from benchmarks.gpu_check import attention, decoding, inputs, profiles, training
from benchmarks.gpu_check.bench import ALONE, SMOKE, TOGETHER, Bench, Setup, SkippedError
from benchmarks.gpu_check.results import Result, Results
from benchmarks.gpu_check.turns import take_turns
from nmt.model.attention_backends import efficient_attention
from nmt.search.autotuning import Trial
from nmt.training import trainer
from nmt.training.execution import autotuning, runner_factory
from nmt.training.execution.plan import ATTENTION_KERNELS, compiled_whole
from tests.helpers import finish
from tests.recording import CpuRecorder
from tests.training.updates import as_on_a_gpu, masked


class Driver:
    """This driver gives a part each turn at once, and keeps all that the part sends."""

    def __init__(self):
        self.sent = []

    def send(self, message):
        self.sent.append(message)

    def recv(self):
        return {}

    @property
    def results(self):
        return {each.work: each for each in self.sent if isinstance(each, Result)}


@pytest.fixture
def driver():
    return Driver()


@pytest.fixture
def bench(tmp_path, driver):
    return Bench(Setup(tmp_path, SMOKE, {}, None), driver)


def records_in(folder):
    _machine, *records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return records


def checked(nmt, arguments):
    """Return the records of a check at smoke scale, by their work."""
    with (nmt.root / "out").open("w") as out:
        process = nmt.start(f"--smoke --minutes 30 {arguments}", "benchmarks.gpu_check", stdout=out)
        code, errors = finish(process, timeout=1200)
    table = (nmt.root / "out").read_text()
    assert code == 0, table + errors
    assert table == (nmt.root / "tables/gpu-check/results.md").read_text()
    records = {each["work"]: each for each in records_in(nmt.root / "tables/gpu-check")}
    assert all(f"| {work} | {each['result']} |" in table for work, each in records.items())
    return records


@pytest.mark.slow
def test_every_part_gives_its_figures(nmt):
    records = checked(nmt, "")
    rates = {work: each["raw"].get("tokens_per_second") for work, each in records.items()}
    compared = [training.BASE, training.BIG, decoding.MANY, decoding.ONE]
    for work in compared:
        ratio = rates[work] / rates[f"{work}, transformers"]
        assert f"nmt is {ratio:.1f} times" in records[f"{work}, transformers"]["remarks"]
    for variant in ("R-Drop", "train.half_residuals", "train.fp8"):
        ratio = rates[f"Training base with {variant}"] / rates[training.BASE]
        assert f"{ratio:.2f} of base's speed" in records[f"Training base with {variant}"]["remarks"]

    # The command and the function train the very same run.
    command, base = (
        records["Training base, by `nmt train train.compile=false`"],
        records[compared[0]],
    )
    assert command["raw"]["loss"] == pytest.approx(base["raw"]["loss"], rel=1e-3)
    assert base["raw"]["start"]["last_step"] == 100_000
    tokens = rates[training.BASE] * base["raw"]["seconds_an_update"]
    assert tokens == pytest.approx(SMOKE.tokens_per_update, rel=0.3)

    many = records[decoding.MANY]["raw"]["tokens"]
    assert records["Beam 4, a large file"]["raw"]["tokens"] == SMOKE.copies * many
    assert many > sum(inputs.lengths_of_news(SMOKE.lines))  # No output ends early.
    assert rates["Sampled back-translation, a large file"] > 0
    # PyTorch's profiler does not see the products of the CPU's own kernels.
    assert sum(records["Training base: an update's profile"]["raw"]["families"].values()) > 0
    assert sum(records[f"{decoding.MANY}: their profile"]["raw"]["families"].values()) > 0
    assert records["Attention, triton, tile=32, warps=4"]["raw"]["error"] < 1e-5
    assert re.fullmatch(r"\d+ skipped", records["CUDA tests"]["result"])


@pytest.mark.slow
def test_each_precision_gets_a_score(nmt, public_data):
    records = checked(nmt, f"precision --mirror {public_data / 'multi30k'}")
    assert [len(each["raw"]["bleu"]) for each in records.values()] == [1] * 4
    for option in ("half_residuals", "fp8"):
        assert "from the defaults" in records[f"BLEU, trained with train.{option}"]["remarks"]


def takes_three_turns(bench):
    for wait in (bench.wait_until_alone, bench.wait_until_together, bench.wait_until_alone):
        wait()
        began = time.time()
        time.sleep(0.3)
        bench.report(wait.__name__, "done", span=[began, time.time()])


def hangs(bench):
    bench.wait_until_alone()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    bench.report("before the hang", "done", pid=os.getpid())
    time.sleep(1000)


def dies(bench):
    os._exit(7)


def raises(bench):
    raise ValueError("a | b\nsecond line")


def skips(bench):
    raise SkippedError("It cannot run.")


@pytest.mark.slow
def test_parts_are_timed_alone_and_outlive_the_failures_of_others(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu_check.turns._SHARES", {ALONE: 0.01, TOGETHER: 0.5})
    parts = {each.__name__: each for each in (hangs, dies, raises, skips)}
    parts |= {"first": takes_three_turns, "second": takes_three_turns}
    results = Results(tmp_path, "A machine.", time.monotonic())
    take_turns(parts, Setup(tmp_path, SMOKE, {}, None), results, 400)

    records = records_in(tmp_path)
    spans = sorted((each["raw"]["span"], each["work"]) for each in records if "span" in each["raw"])
    assert [work.removeprefix("wait_until_") for _, work in spans] == [
        *(ALONE, ALONE, TOGETHER, TOGETHER, ALONE, ALONE)
    ]
    assert all(spans[n][0][1] <= spans[n + 1][0][0] for n in (0, 1, 3, 4))
    table = (tmp_path / "results.md").read_text()
    assert "| Part hangs | failed | It was stopped after a turn of 4 s." in table
    assert "| Part dies | failed | Its process died with the code 7." in table
    assert "| Part raises | failed | ValueError: a / b |" in table
    assert "| Part skips | skipped | It cannot run. |" in table
    assert results.failures == 3
    assert re.search(r"line \d+ in hangs", (tmp_path / "log.txt").read_text())
    with pytest.raises(ProcessLookupError):
        os.kill(next(each["raw"]["pid"] for each in records if "pid" in each["raw"]), 0)


def crashes_after_a_route_has_failed(bench):
    def broken(*_):
        raise ValueError("at 2:15:\nThe cause is on a later line.")

    inputs.make(bench)
    with (
        as_on_a_gpu(flash=broken, efficient=efficient_attention),
        mock.patch.object(autotuning, "WORTH_KERNELS", math.inf),
        mock.patch.object(autotuning, "WORTH_COMPILING", math.inf),
        mock.patch.object(trainer.Trainer, "train", side_effect=RuntimeError("It crashed.")),
    ):
        training.base(bench)


@pytest.mark.slow
def test_a_run_that_crashes_leaves_its_race_and_the_tracebacks_of_its_routes(tmp_path):
    results = Results(tmp_path, "A machine.", time.monotonic())
    parts = {"base": crashes_after_a_route_has_failed}
    take_turns(parts, Setup(tmp_path, SMOKE, {}, None), results, 400)
    records = {each["work"]: each for each in records_in(tmp_path)}
    race = records["Training base: a race of passes"]["raw"]["milliseconds"]
    assert race["padded attention"] > 0 and "'CPU' backend" in race["efficient attention"]
    assert [work for work, each in records.items() if each["is_failure"]] == [
        "Training base: flash attention",
        "Training base: flash attention, a CUDA graph",
        "Part base",
    ]
    log = (tmp_path / "log.txt").read_text()
    assert "in broken" in log and "\nThe cause is on a later line." in log


def test_parts_that_get_no_time_are_named(tmp_path):
    results = Results(tmp_path, "A machine.", time.monotonic() - 10)
    take_turns({"late": dies}, Setup(tmp_path, SMOKE, {}, None), results, 5)
    assert (
        "| Part late | failed | No time was left for it. |" in (tmp_path / "results.md").read_text()
    )


@pytest.mark.slow
def test_a_long_run_races_alone_and_compiles_beside_the_others(bench, driver, monkeypatch):
    def backend(graph, examples):
        def compiler(graph, _examples):
            driver.sent.append("compiling")
            return make_boxed_func(graph)

        return aot_autograd(fw_compiler=compiler, bw_compiler=compiler)(graph, examples)

    inputs.make(bench)
    compiling = functools.partial(compiled_whole, backend=backend)
    monkeypatch.setattr(runner_factory, "compiled_whole", compiling)
    monkeypatch.setattr(autotuning, "WORTH_COMPILING", 0)
    monkeypatch.setattr(autotuning, "_LEAD", -1000)  # Each challenger wins.
    monkeypatch.setattr(trainer, "peak_flops", lambda *_: 1e9)
    monkeypatch.setattr("nmt.training.launch.keep_freed_memory", lambda: None)
    # The compiler would not run under the usual stand-in for a graph, so this one records nothing.
    recorder = SimpleNamespace(in_parts=lambda work: [functools.partial(work, lambda: None)])
    with as_on_a_gpu(lambda _device: recorder):
        training.base(bench)

    race, profile = (
        f"Training base: {each}" for each in ("a race of passes", "an update's profile")
    )
    # The kernels that have no stand-in here are reported as failures.
    sent = [each for each in driver.sent if not getattr(each, "is_failure", False)]
    assert [getattr(each, "work", each) for each in sent] == [
        *(ALONE, race, TOGETHER, "compiling", "compiling", ALONE, race, training.BASE, profile)
    ]
    before, after = (
        each.raw["milliseconds"] for each in driver.sent if getattr(each, "work", "") == race
    )
    assert before["flash attention, a CUDA graph"] > 0
    ((plan, milliseconds),) = after.items()
    assert "compilation" in plan and isinstance(milliseconds, float), milliseconds
    assert re.search(r"uses \d+% of the peak.*compilation", driver.results[training.BASE].remarks)


def test_the_race_of_attention_replays_graphs_and_names_a_wrong_kernel(bench, driver, capsys):
    def with_options(*arguments, tile, warps):
        if tile == 64:
            raise ValueError("at 2:15:\nThe cause is on a later line.")
        return masked(*arguments) * (1.1 if (tile, warps) == (16, 1) else 1)

    kernels = {"flash": lambda: masked, "triton": lambda: with_options}
    recorder = CpuRecorder(None)
    with (
        mock.patch.dict(ATTENTION_KERNELS, kernels),
        mock.patch.object(attention, "Recorder", return_value=recorder),
        mock.patch.object(Bench, "fastest_dtype", torch.float32),
        mock.patch.multiple(bench, is_on_gpu=True, synchronize=lambda: None),
    ):
        attention.run(bench)
    results = {work.removeprefix("Attention, "): each for work, each in driver.results.items()}
    assert results.pop("efficient").result == "unavailable"
    assert results.pop("triton, tile=16, warps=1").remarks == "It is wrong by 10.00%."
    assert results.pop("triton, tile=64, warps=4").is_failure
    assert "\nThe cause is on a later line." in capsys.readouterr().err
    assert len(results) == 6 and all(each.raw["milliseconds"] > 0 for each in results.values())
    assert recorder.recordings == 2 * len(results)


def test_a_profile_adds_up_the_kernels_of_a_card_by_family(bench, driver):
    kernels = {
        "products": [
            "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT",
            "sm90_xmma_gemm_bf16bf16_bf16f32",
        ],
        "attention": [
            "void flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, cutlass::bfloat16_t>>",
            "fmha_cutlassB_bf16_aligned_64x64_k64_sm80",
            "backward_kernel",
        ],
        "norms": [
            "void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<float, float>",
            "triton_per_fused_add_addmm_native_dropout_native_layer_norm_7",
        ],
        "other compiled": ["triton_poi_fused__to_copy_short_attention_backward_3"],
        "dropout": ["void at::native::(anonymous namespace)::fused_dropout_kernel_vec<float>"],
        "optimizer, gradient norm": ["multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>"],
        "residuals, casts, copies": [
            "vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>",
            "Memcpy HtoD (Pinned -> Device)",
        ],
        "loss softmax": ["loss_kernel"],
    }
    events = [
        FunctionEvent(0, name, 0, 1000, 5000, device_type=DeviceType.CUDA)
        for names in kernels.values()
        for name in names
    ]
    events.append(FunctionEvent(0, "cudaGraphLaunch", 0, 0, 9000, device_type=DeviceType.CPU))
    with (
        mock.patch("torch.profiler.profile") as profiler,
        mock.patch.multiple(bench, is_on_gpu=True, synchronize=lambda: None),
    ):
        profiler.return_value.events.return_value = 2 * events
        profiles.Profile(bench).report("Work", 0.06, repeats=2)
    (result,) = driver.sent
    assert result.result == "52.0 of 60.0 ms in 13 kernels"
    assert result.raw["families"] == {family: 4 * len(names) for family, names in kernels.items()}


def test_the_routes_of_decoding_are_shown(bench, driver):
    trials = [Trial("A", {4: 0.001, 2048: 0.004}, is_picked=True), Trial("C", failure="at 2:15:")]
    trials.insert(1, Trial("B", failure="this card is too old for Triton."))
    models = [SimpleNamespace(source_weight=torch.zeros(1, dtype=torch.bfloat16))]
    translator = SimpleNamespace(decoder=SimpleNamespace(trials=trials), models=models)
    decoding._report_routes(bench, translator, 9, 2, [])
    result, fault = driver.sent
    assert result.result == "A" and fault.is_failure and fault.work == "Decoding: C"
    assert "A: 1.00 ms for 4 rows, 4.00 ms for 2,048 rows; B: this card" in result.remarks
