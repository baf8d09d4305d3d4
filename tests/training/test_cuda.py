"""These tests need a GPU, and `make gpu-check` runs them."""

import sys

import pytest
import torch

from nmt import Translator
from nmt.runtime.cuda_graphs import Recorder
from nmt.training.distributed.context import DistributedContext
from nmt.training.execution import autotuning
from nmt.training.execution.plan import Plan
from tests.helpers import MICRO, demo_lines
from tests.training.updates import CPU, an_update, an_updater, first_gradients

pytestmark = pytest.mark.cuda
GPU = DistributedContext(torch.device("cuda", 0))


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


def has_unpadded_attention():
    return torch.cuda.get_device_capability() >= (8, 0) and sys.platform == "linux"


def skip_without_triton():
    from torch.utils._triton import has_triton

    if not has_triton() or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("Triton, which compiles for a GPU, is missing or does not support this card")


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-3), ("auto", 0.15), ("fp16", 0.05)]
)
def test_gradients_equal_the_cpus(precision, tolerance):
    on_gpu, on_cpu = (
        torch.cat([torch.tensor(g).flatten() for g in first_gradients(20, settings, distributed)])
        for settings, distributed in (({"train.precision": precision}, GPU), ({}, CPU))
    )
    assert (on_gpu - on_cpu).norm() / on_cpu.norm() < tolerance


@pytest.mark.parametrize(
    ("optimizer", "criterion"), [("adam", "cross_entropy"), ("muon", "rdrop"), ("adam", "simcut")]
)
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_an_update_never_waits_for_the_gpu(optimizer, criterion, precision):
    settings = {"optim.name": optimizer, "train.precision": precision, "optim.clip_norm": 1.0}
    settings["train.criterion"] = criterion
    updater = an_updater(settings, GPU, dropout=0.1)
    updater.warm_up(14, [an_update(seed=seed) for seed in range(3)])
    assert updater.plan.cuda_graph or not has_unpadded_attention()
    updater.update(an_update(), 1, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        updater.update(an_update(seed=1), 2, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert updater.take_statistics()["loss"] > 0


def test_dropout_works_after_a_recording_has_failed():
    ones = torch.ones(1000, device=GPU.device)
    with pytest.raises(RuntimeError):
        Recorder(GPU.device)(lambda: ones.sum().item())  # A graph cannot wait for a value.
    assert 400 < torch.dropout(ones, 0.5, train=True).count_nonzero() < 600


def test_a_model_trained_on_the_gpu_resumes_and_translates_alike_on_the_cpu(trained):
    assert trained.record("mine")["starts"][0]["device"] == torch.cuda.get_device_name()
    trained("train --run mine train.max_steps=310")
    last = trained.log("mine")[-1]
    assert last["valid_bleu"] > 35 and 0 < last["share_of_peak"] < 1
    on_gpu, on_cpu = (
        Translator.load(trained.run("mine") / "last", device=device).translate(
            demo_lines("test.en")
        )
        for device in ("cuda", "cpu")
    )
    assert sum(a == b for a, b in zip(on_gpu, on_cpu, strict=True)) >= 198


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(toy):
    command = f"train {MICRO} --devices 1 search.max_len_b=1 optim.schedule=inverse_sqrt"
    errors = toy(f"{command} --run whole train.max_steps=20").stderr
    assert "flash attention, a CUDA graph" in errors or not has_unpadded_attention()
    toy(f"{command} --run parts train.max_steps=11")
    toy("train --run parts train.max_steps=20")
    if has_unpadded_attention():  # The padded kernel adds up its gradients in no fixed order.
        assert toy.weights("whole") == toy.weights("parts")


@pytest.mark.parametrize(
    "variant",
    [
        "train.compile=true",
        "train.cuda_graph=false",
        "train.unpadded_attention=false",
        "--checkpoint-activations",
        "--devices 2",
        "--devices 2 train.cuda_graph=true",
        "train.half_residuals=true",
    ],
)
def test_another_route_or_a_second_gpu_keeps_the_loss_curve(toy, variant):
    if "compile" in variant:
        skip_without_triton()
    if "half_residuals" in variant and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    if "devices" in variant and torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    if "cuda_graph=true" in variant and not has_unpadded_attention():
        pytest.skip("this card has no unpadded attention")
    command = f"train {MICRO} model.dropout=0 train.max_steps=10"
    toy(f"{command} --run plain --devices 1")
    errors = toy(
        f"{command} --run other {variant} {'--devices 1' * ('devices' not in variant)}"
    ).stderr
    assert "Training without" not in errors
    assert toy.log("other")[-1]["loss"] == pytest.approx(toy.log("plain")[-1]["loss"], abs=0.03)


@pytest.mark.parametrize(
    ("plan", "architecture"),
    [
        (Plan("flash", cuda_graph=True), {"attention_dropout": 0.1}),
        (Plan("efficient", cuda_graph=True), {}),
        (Plan("triton", True, True, True), {"attention_dropout": 0.1, "positions": "relative"}),
    ],
    ids=str,
)
def test_each_plan_passes_its_checks_and_trains(plan, architecture):
    if plan.attention != "efficient":
        skip_without_triton()
    updater = an_updater({"train.criterion": "rdrop"}, GPU, d_model=64, dropout=0.1, **architecture)
    updater.runner = updater._factory.make(plan, 14, [an_update(seed=seed) for seed in range(3)])
    losses = []
    for step in range(1, 11):
        updater.update(an_update(), step, 1.0)
        losses.append(updater.take_statistics()["nll"])
    assert losses[-1] < losses[0] - 0.2


def test_the_memory_efficient_kernel_takes_a_batch_below_the_length_limit():
    updater = an_updater({"train.max_length": 256}, GPU, d_model=64)
    updater.runner = updater._factory.make(Plan("efficient"), 14, [an_update(3)])
    updater.update(an_update(3), 1, 1.0)
    assert updater.take_statistics()["gradient_norm"] > 0


def test_a_graph_can_be_cut_within_the_backward_pass():
    weight = torch.ones(8, device=GPU.device, requires_grad=True)
    other = torch.ones(8, device=GPU.device, requires_grad=True)
    weight.grad, other.grad = torch.zeros(2, 8, device=GPU.device)

    def work(cut):
        with (
            other.register_post_accumulate_grad_hook(lambda _: cut()),
            torch.autograd.set_multithreading_enabled(False),
        ):
            ((weight * 3).exp().log() * other).sum().backward()

    work(lambda: None)
    first, second = Recorder(GPU.device).in_parts(work)
    first()
    assert (other.grad[0].item(), weight.grad[0].item()) == pytest.approx((6, 3))
    second()
    assert weight.grad[0].item() == pytest.approx(6)


def test_a_long_run_races_every_kernel_and_none_fails(monkeypatch):
    skip_without_triton()
    monkeypatch.setattr(autotuning, "WORTH_KERNELS", 0)
    updater = an_updater({}, GPU, d_model=64)
    updater.warm_up(14, [an_update(seed=seed) for seed in range(3)])
    assert [result for result in updater.race.values() if isinstance(result, str)] == []
    assert len(updater.race) == 5


@pytest.mark.parametrize(
    "options", ["--precision fp16", "--precision bf16", "--devices 2", "--compile"]
)
def test_another_precision_route_or_second_gpu_translates_nearly_alike(trained, options):
    if "devices" in options and torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    if "compile" in options:
        skip_without_triton()
    if "bf16" in options and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    plain, other = (trained(f"generate {extra}") for extra in ("", options))
    assert sum(map(str.__eq__, plain.stdout.splitlines(), other.stdout.splitlines())) >= 24
    assert "Translating with the plain" not in other.stderr
    assert "Translating without" not in other.stderr
