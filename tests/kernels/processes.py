"""Triton and Numba read their settings when they are imported, so some tests need a process."""

import os
import subprocess
import sys

import pytest
import torch

from tests.helpers import ROOT

other_builds = pytest.mark.parametrize(
    "variables",
    [
        {"NUMBA_BOUNDSCHECK": "1"},
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    ],
    ids=["with bounds checks", "AVX2", "portable"],
)


def python(*arguments, **environment):
    """Run Python with these arguments and variables, and return what it printed."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    return result.stdout


def run_module(*arguments, **environment):
    return python("-m", *arguments, **environment)


def run_in_build(file, variables):
    """Run a file's quick tests on one of `other_builds`."""
    if "haswell" in variables.values() and "AVX" not in torch.backends.cpu.get_cpu_capability():
        pytest.skip("this processor lacks AVX2")
    return run_module("pytest", file, "-m", "not slow", **variables)


def run_decoding_cases(*options, **environment):
    command = "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", *options
    return run_module(*command, "tests/kernels/decoding_cases.py", **environment)
