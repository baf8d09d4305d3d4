"""A bench gives a part the sizes of its work, its turns on the card, and a way to report."""

import gc
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmarks.gpu_check.results import LOG, Result
from nmt.runtime.devices import count_gpus
from nmt.runtime.precision import has_bf16

Value = TypeVar("Value")
ALONE, TOGETHER = "alone", "together"
# With these words nmt, PyTorch and Triton refuse a route that the machine or the model does not
# suit. Any other reason for losing a route is a fault.
_REFUSALS = [
    "out of memory|out of resource",
    "FlashAttention.* only support|USE_FLASH_ATTENTION was not enabled|no kernel found to launch",
    "Could not run .* from the 'CPU' backend|there is no kernel for",
    "this kernel takes no|must have one width|micro-batches differ too much in size",
    "No module named 'triton|too old for Triton|needs Python's C headers",
    r"Failed to find C compiler|there is no C\+\+ compiler",
]


@dataclass(frozen=True)
class Scale:
    pairs: int = 60_000
    words: int = 12_000
    pieces: int = 37_000
    tokens_per_update: int = 25_000
    steps: int = 100  # The first quarter of the updates is not timed.
    lines: int = 8192  # The large file has these lines `copies` times.
    copies: int = 4
    single_lines: int = 20
    repeats: int = 20  # Each attention kernel is timed so often.
    shape: dict[str, int] = field(default_factory=dict)  # These replace the models' own sizes.


FULL = Scale()
SMOKE = Scale(
    pairs=600,
    words=50,
    pieces=500,
    tokens_per_update=200,
    steps=8,
    lines=6,
    copies=2,
    single_lines=2,
    repeats=1,
    shape={"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "d_ff": 64, "heads": 2},
)


@dataclass(frozen=True)
class Setup:
    work: Path  # All parts share this workspace.
    scale: Scale
    settings: dict[str, Any]  # The user gave these for each run that nmt trains.
    mirror: Path | None


class SkippedError(Exception):
    """A part cannot run on this machine, for the reason given."""


class Bench:
    """A part starts beside all others, and calls `wait_until_alone` before it times anything."""

    def __init__(self, setup: Setup, driver: Connection) -> None:
        self.work, self.scale = setup.work, setup.scale
        self.settings, self.mirror = setup.settings, setup.mirror
        self.device = torch.device("cuda", 0) if count_gpus() else torch.device("cpu")
        self.is_on_gpu = self.device.type == "cuda"
        self._driver, self._rates = driver, dict[str, float]()

    @property
    def fastest_dtype(self) -> torch.dtype:
        if not self.is_on_gpu:
            return torch.float32
        return torch.bfloat16 if has_bf16(self.device) else torch.float16

    def wait_until_alone(self) -> None:
        """Return once no other part works, either on the card or on the host."""
        self._wait_for(ALONE)

    def wait_until_together(self) -> None:
        """Give the card back, and return when all parts do their work that is not timed."""
        self._wait_for(TOGETHER)

    def _wait_for(self, kind: str) -> None:
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        self._driver.send(kind)
        self._rates |= self._driver.recv()

    def timed(self, work: Callable[[], Value]) -> tuple[Value, float]:
        """Return the result, and the seconds until the device has finished too."""
        self.synchronize()
        began, value = time.perf_counter(), work()
        self.synchronize()
        return value, time.perf_counter() - began

    def synchronize(self) -> None:
        if self.is_on_gpu:
            torch.cuda.synchronize()

    def report(self, work: str, result: str, remarks: str = "", **raw: Any) -> None:
        self._driver.send(Result(work, result, remarks, raw))

    def report_failure(self, work: str, reason: str) -> None:
        self._driver.send(Result(work, "failed", reason, is_failure=True))

    def report_faults(self, work: str, reasons: Mapping[str, str]) -> None:
        """Given why each route was dropped, report as failures those that should have run."""
        for route, reason in reasons.items():
            if not is_refusal(reason):
                self.report_failure(f"{work}: {route}", f"{reason} See {LOG}.")

    def report_rate(self, work: str, rate: float, *remarks: str, **raw: Any) -> None:
        said = " ".join(filter(None, remarks))
        self.report(work, f"{rate:,.0f} tokens/s", said, tokens_per_second=rate, **raw)

    def rate_of(self, work: str) -> float | None:
        """Return the tokens a second that an earlier turn has reported for this work."""
        return self._rates.get(work)


def is_refusal(reason: str) -> bool:
    return any(re.search(pattern, reason) for pattern in _REFUSALS)


def against_target(rate: float, target: int) -> str:
    return f"This is {rate / target:.2f} of the target for an H100, {target:,}."
