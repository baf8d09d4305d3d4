"""Test unusable GPUs, a GPU's peak speed, and the sharing of a busy CPU. The GPUs are mocks."""

import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nmt import NmtError, Translator
from nmt.runtime import fair_share
from nmt.runtime.backend_flags import with_tf32, without_cudnn_attention
from nmt.runtime.devices import pick_device
from nmt.runtime.precision import pick_precision
from nmt.search.cpu_state import CpuState
from nmt.training import trainer
from nmt.training.mfu import published_peak
from tests.helpers import MICRO

SHORT = f"train {MICRO} train.max_steps=2 search.max_len_b=1 --run a"


def test_gpus_with_too_old_a_driver_are_not_counted(toy, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    assert "Update the NVIDIA driver" in toy.fails(f"{SHORT} --devices 8")
    errors = toy(SHORT).stderr
    assert "Update the NVIDIA driver" in errors and "on 1 x CPU" in errors
    assert "Update the NVIDIA driver" in toy.fails("generate --device cuda")


CUDA_12 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
CUDA_13 = "sm_75 sm_80 sm_86 sm_90a sm_100 sm_120"


@pytest.mark.parametrize(
    ("capability", "built_for", "refusal"),
    [
        ((7, 0), CUDA_13, r"\(sm_70\): its oldest are for sm_75.*older CUDA"),
        ((7, 5), CUDA_13, None),
        ((8, 9), CUDA_13, None),
        ((12, 1), CUDA_13, None),
        ((9, 0), CUDA_12, None),
        ((12, 0), CUDA_12, r"\(sm_120\): its newest are for sm_90.*newer CUDA"),
        ((12, 0), f"{CUDA_12} compute_90", None),
        ((12, 0), f"{CUDA_12} compute_90a", "newer CUDA"),  # Such PTX is for that card alone.
    ],
)
def test_a_card_without_kernels_is_refused_with_the_remedy(
    monkeypatch, capability, built_for, refusal
):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    answers |= {"get_device_name": "Card", "get_arch_list": built_for.split()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    if refusal:
        with pytest.raises(NmtError, match=f"no kernels for the Card .*{refusal}"):
            pick_device()
    else:
        assert pick_device().type == "cuda"


@pytest.mark.parametrize(
    ("major", "amd", "precision"),
    [
        (7, None, "fp16"),
        (8, None, "bf16"),
        (9, "gfx906:sramecc+:xnack-", "fp16"),
        (9, "gfx908:sramecc+:xnack-", "bf16"),
        (9, "gfx90a:sramecc+:xnack-", "bf16"),
        (9, "gfx942", "bf16"),
        (10, "gfx1030", "fp16"),
        (11, "gfx1100", "bf16"),
    ],
)
def test_only_a_card_that_computes_in_bf16_trains_in_it(monkeypatch, major, amd, precision):
    card, gpu = SimpleNamespace(major=major, gcnArchName=amd, name="Card"), torch.device("cuda", 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.version, "hip", amd and "6.4")
    assert pick_precision("auto", gpu) == precision
    if precision == "fp16":
        with pytest.raises(NmtError, match="Card lacks bf16"):
            pick_precision("bf16", gpu)


@pytest.mark.parametrize(
    ("card", "teraflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA L40", None),
    ],
)
def test_a_cards_published_peak(card, teraflops):
    assert published_peak(card) == (teraflops and teraflops * 1e12)


def test_the_log_gives_the_share_of_the_peak(toy, monkeypatch):
    monkeypatch.setattr(trainer, "peak_flops", lambda *_: 1e12)
    toy(SHORT)
    first, last = toy.log("a")
    flops, seconds = (last[key] - first[key] for key in ("flops", "wall_seconds"))
    assert last["share_of_peak"] == pytest.approx(flops / seconds / 1e12)


def switches():
    return torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.matmul.fp32_precision


def test_translation_borrows_the_kernel_switches_and_gives_them_back(trained, monkeypatch):
    seen, step, before = set(), CpuState.step, switches()
    monkeypatch.setattr(CpuState, "step", lambda *a: seen.add(switches()) or step(*a))
    Translator.load(trained.run("mine") / "best").translate(["A dog."])
    assert seen == {(False, before[1])}
    seen.clear()
    trained("generate")
    assert seen == {(False, "tf32")} and switches() == before and before[0]
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("borrow", [with_tf32, without_cudnn_attention])
def test_a_switch_goes_back_only_when_its_last_user_leaves(borrow):
    before, first, second = switches(), borrow(), borrow()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert switches() != before
    assert torch.backends.cuda.matmul.allow_tf32 == (borrow is with_tf32)  # It can still be read.
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"  # A CPU's products stay exact.
    second.__exit__(None, None, None)
    assert switches() == before


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="it needs Linux")
@pytest.mark.parametrize("is_busy", [False, True])
def test_idle_threads_outnumber_the_cores_only_while_the_machine_is_busy(monkeypatch, is_busy):
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    assert fair_share._seconds_waited() > 0
    looks = threading.Semaphore(0)
    monkeypatch.setattr(
        fair_share, "_seconds_waited", lambda: looks.release() or is_busy * time.time()
    )
    monkeypatch.setattr(fair_share, "usable_cores", lambda: 4)
    torch.set_num_threads(2)
    try:
        before, in_python = threads(), threading.active_count()
        with fair_share.fair_share_of_cores():
            assert all(looks.acquire(timeout=30) for _ in range(2 if is_busy else 3))
            deadline = time.monotonic() + 30
            # Expect the watcher and three teams of two, which outnumber the four cores.
            while threads() < before + 1 + 6 * is_busy:
                assert time.monotonic() < deadline
            assert threading.active_count() == in_python + 1 + 3 * is_busy
        assert threading.active_count() == in_python
    finally:
        torch.set_num_threads(1)
