"""Measure training and decoding with the default settings, and print a table to send to us.

The text is made up, with the lengths of news. Without a GPU, use a small model: `--models tiny`.
"""

import argparse
import dataclasses
import json
import platform
import random
import shutil
import string
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

import nmt
from benchmarks import common
from nmt.model.devices import count_gpus, pick_device, why_gpus_are_unusable
from nmt.model.kernel_choice import with_tf32
from nmt.text.lines import encode_lines, read_lines

OUTPUT_TOKENS = 28
_REMARKS = ("Attention is", "Each pass is", "Training without", "Out of memory")


@dataclasses.dataclass(frozen=True)
class Sizes:
    pairs: int = 60_000
    pieces: int = 37_000
    steps: int = 40  # The first quarter is left out.
    lines: int = 2000
    settings: tuple[str, ...] = ()


SMOKE = Sizes(600, 500, 4, 8, ("train.tokens_per_update=200", "search.max_len_b=1"))


def write_corpus(prefix: Path, pairs: int) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(12_000)]
    lengths = [min(100, 1 + int(chance.lognormvariate(3.1, 0.55))) for _ in range(pairs)]
    for lang in ("src", "tgt"):
        lines = (" ".join(chance.choices(words[:pairs], k=length)) for length in lengths)
        Path(f"{prefix}.{lang}").write_bytes(encode_lines(lines))


def training(work: Path, model: str, compile: bool, sizes: Sizes) -> list[str]:
    run, first = work / "runs" / model, sizes.steps // 4
    shutil.rmtree(run, ignore_errors=True)
    finished = common.nmt(
        work,
        f"train --run {model} model=transformer_{model} recipe=paper train.compile={compile} "
        f"subwords.vocab_size={sizes.pieces} train.max_steps={sizes.steps} train.log_every={first}",
        *sizes.settings,
    )
    # The last line of the log includes the validation that ends the run.
    log = [entry for entry in common.read_log(run) if first <= entry["step"] < sizes.steps]
    tokens, flops, seconds = (
        log[-1][key] - log[0][key] for key in ("target_tokens", "flops", "wall_seconds")
    )
    (start,) = json.loads((run / "run.json").read_text())["starts"]
    share = f", {flops / seconds / start['peak_flops']:.0%} of peak" if start["peak_flops"] else ""
    remarks = [line for line in finished.output.splitlines() if any(r in line for r in _REMARKS)]
    how = f"{start['precision']}, micro-batches of {start['max_tokens']:,} tokens."
    return [f"{tokens / seconds:,.0f} tokens/s{share}", " ".join([how, *remarks])]


def decoding(work: Path, model: str, precision: str, compile: bool, sizes: Sizes) -> Iterator[list]:
    """For many sentences, and for one at a time. All outputs have the same length."""
    lines = list(read_lines(work / "text.src"))[: sizes.lines]
    with with_tf32(), warnings.catch_warnings(record=True) as caught:  # As `nmt generate` runs.
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", ".*length limit")
        translator = nmt.Translator.load(
            work / "runs" / model / "last", precision=precision, compile=compile
        )
        # A barely trained model would end its sentences at once.
        eos = translator.models[0].config.tokens.eos_id
        translator.models[0].output_weight[eos] = 0
        options = {"beam": 4, "max_len_a": 0, "max_len_b": OUTPUT_TOKENS - 1}
        for name, text, more in (("many", lines, {}), ("one", lines[:20], {"batch_size": 1})):
            translator.translate(text, **options, **more)  # It records the CUDA graphs.
            start = time.perf_counter()
            found = translator.alternatives(text, **options, **more)
            rate = sum(len(best.tokens) for best, *_ in found) / (time.perf_counter() - start)
            remarks = {str(each.message) for each in caught if "Translating" in str(each.message)}
            yield [name, f"{rate:,.0f} tokens/s", " ".join(remarks)]


def rows(work: Path, models: list[str], compiling: list[bool], sizes: Sizes) -> Iterator[list[str]]:
    half = "bf16" if count_gpus() and torch.cuda.is_bf16_supported(False) else "fp16"
    for model in models:
        for compile in compiling:
            route = "compiled" if compile else "eager"
            try:
                yield [f"Training, {model}, {route}", *training(work, model, compile, sizes)]
            except SystemExit as failure:  # A small card may not hold the model.
                yield [f"Training, {model}, {route}", "failed", str(failure).splitlines()[-1]]
    for precision in ("float32", half) if count_gpus() else ("float32",):
        for compile in compiling if (work / "runs" / models[0] / "last").exists() else []:
            route = f"{models[0]}, {precision}, {'compiled' if compile else 'eager'}"
            for name, *cells in decoding(work, models[0], precision, compile, sizes):
                yield [f"Beam 4, {route}, {name} at a time", *cells]


def describe_machine() -> str:
    cards = [torch.cuda.get_device_properties(index) for index in range(count_gpus())]
    names = [f"{c.name} (sm_{c.major}{c.minor}, {c.total_memory / 2**30:.0f} GiB)" for c in cards]
    return (
        f"{', '.join(names) or 'No GPU'}. nmt {nmt.__version__}, PyTorch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.platform()}."
    )


def find_card() -> None:
    if not count_gpus():
        sys.exit(why_gpus_are_unusable() or "PyTorch sees no GPU.")
    try:
        pick_device()
    except nmt.NmtError as error:
        sys.exit(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["base", "big"], help="the first decodes")
    parser.add_argument("--eager", action="store_true", help="leave out compilation")
    parser.add_argument("--smoke", action="store_true", help="only check that it runs")
    parser.add_argument("--find-card", action="store_true", help="only check for a usable GPU")
    options = parser.parse_args()
    if options.find_card:
        find_card()
        return
    sizes, compiling = SMOKE if options.smoke else Sizes(), [False, True][: 2 - options.eager]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        print("Preparing text.", file=sys.stderr)
        write_corpus(work / "text", sizes.pairs)
        common.nmt(work, "prepare made-up -s src -t tgt holdout.valid=20 --train", work / "text")
        print(f"{describe_machine()}\n\n| Work | Speed | Remarks |\n|---|---|---|", flush=True)
        for row in rows(work, options.models, compiling, sizes):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
