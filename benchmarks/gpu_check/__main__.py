"""Run the CUDA tests, and time training and decoding with the default settings.

The text is made up, with the lengths of news. Without a GPU, only `--smoke` works.
"""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

import nmt
from benchmarks.gpu_check import (
    attention,
    cuda_tests,
    decoding,
    inputs,
    peer,
    precision,
    training,
)
from benchmarks.gpu_check.bench import FULL, SMOKE, Setup
from benchmarks.gpu_check.results import Results
from benchmarks.gpu_check.turns import Part, take_turns
from nmt.config.overrides import is_override, parse_overrides
from nmt.runtime.devices import count_gpus, pick_device, why_gpus_are_unusable
from nmt.runtime.processes import usable_cores

# The most valuable parts come first, since the last ones are dropped if time runs out.
PARTS: dict[str, Part] = {
    "tests": cuda_tests.run,
    "command": training.by_the_command,
    "base": training.base,
    "decoding": decoding.run,
    "big": training.big,
    "rdrop": training.rdrop,
    "attention": attention.run,
    "half_residuals": training.half_residuals,
    "fp8": training.fp8,
    "transformers": peer.run,
    "precision": precision.run,
}
_ONLY_BY_NAME = {"precision"}
_WITHOUT_INPUTS = {"tests", "attention", "precision"}
# A part keeps its weights on the card while it waits, which a smaller card has no room for.
_ROOM_FOR_ALL_PARTS = 38 << 30


def _describe_machine() -> str:
    cards = [torch.cuda.get_device_properties(index) for index in range(count_gpus())]
    names = [f"{c.name} (sm_{c.major}{c.minor}, {c.total_memory / 2**30:.0f} GiB)" for c in cards]
    return (
        f"{', '.join(names) or 'No GPU'}, {usable_cores()} cores. nmt {nmt.__version__}, PyTorch "
        f"{torch.__version__}, Python {platform.python_version()}, {platform.platform()}."
    )


def _read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="PART|KEY=VALUE",
        help=f"parts to run, of {', '.join(PARTS)}, and settings for each run that nmt trains",
    )
    parser.add_argument("--results", type=Path, default=Path("tables/gpu-check"), help="a folder")
    parser.add_argument("--minutes", type=float, default=7.75, help="the limit for all parts")
    parser.add_argument("--mirror", type=Path, help="Multi30k's files, for the part `precision`")
    parser.add_argument("--smoke", action="store_true", help="only check that it runs")
    options = parser.parse_intermixed_args()
    named = {word for word in options.words if not is_override(word)}
    if unknown := named - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0.")
    options.parts = named or PARTS.keys() - _ONLY_BY_NAME
    options.settings = parse_overrides(filter(is_override, options.words))
    return options


def main() -> None:
    began = time.monotonic()
    try:
        options, device = _read_options(), pick_device()
    except nmt.NmtError as error:
        sys.exit(str(error))
    if device.type != "cuda" and not options.smoke:
        sys.exit(why_gpus_are_unusable() or "PyTorch sees no GPU.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The parts must end with us.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, usable_cores() // 4)))

    parts = {"inputs": inputs.make} if options.parts - _WITHOUT_INPUTS else {}
    parts |= {name: part for name, part in PARTS.items() if name in options.parts}
    has_room = (
        device.type == "cuda"
        and torch.cuda.get_device_properties(0).total_memory >= _ROOM_FOR_ALL_PARTS
    )
    groups = [parts] if has_room or options.smoke else [{n: part} for n, part in parts.items()]
    results = Results(options.results, _describe_machine(), began)
    with tempfile.TemporaryDirectory() as work:
        mirror = options.mirror and options.mirror.resolve()
        setup = Setup(Path(work), SMOKE if options.smoke else FULL, options.settings, mirror)
        for group in groups:
            take_turns(group, setup, results, 60 * options.minutes)
    results.finish()
    sys.exit(1 if results.failures else 0)


if __name__ == "__main__":
    main()
