"""Triton's kernels for training equal their references, and compile for each kind of card."""

import importlib.util

import pytest
import torch

from tests.kernels.processes import run_module

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is missing")
CASES = "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "tests/kernels/training_cases.py"
SHARED_MEMORY = {
    75: 64 << 10,
    80: 99 << 10,
    90: 227 << 10,
}  # Any such card gives a block this much.


@pytest.mark.parametrize("cases", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_they_equal_their_references_in_the_interpreter(cases):
    assert " passed" in run_module(*CASES, "-m", cases, TRITON_INTERPRET="1")


@pytest.mark.cuda
def test_they_equal_their_references_on_the_card():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    assert " passed" in run_module(*CASES)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        pytest.param(75, "fp16", marks=pytest.mark.slow),
        pytest.param(80, "bf16", marks=pytest.mark.slow),
        (90, "bf16"),
    ],
)
def test_they_compile_without_a_card(capability, dtype, tmp_path):
    arguments = "tests.kernels.training_targets", capability, dtype
    rows = [
        line.split() for line in run_module(*arguments, TRITON_CACHE_DIR=str(tmp_path)).splitlines()
    ]
    assert [name for name, *_ in rows] == ["forward_kernel", "backward_kernel", "loss_kernel"] * 2
    assert all(int(code) and int(shared) <= SHARED_MEMORY[capability] for _, code, shared in rows)
