"""Measure what the shortlist and int8 give a student at its own beam, in nmt and CTranslate2.

Each setting runs in a process of its own, with all cores, from text to text. Loading is left out.
Each toolkit first tries its ways to use the cores, and the fastest is then measured.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import runpy
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import sacrebleu

from benchmarks.common import Finished, Row, nmt, run
from nmt.runtime.processes import usable_cores
from nmt.text.lines import read_lines

Translate = Callable[[list[str]], list[str]]

PASSES = 5  # A student is through a test set in less than a second.
BATCHES_OF_CTRANSLATE2 = ("32", "64", "128", "256")
THREADS, PROCESSES = "threads", "a process a core"
# The toolkits' own limits differ, and a line that loops would cost one of them more time and BLEU.
MAX_LENGTH = 128


@functools.cache
def load(precision: str, shortlist: bool, way: str) -> Translate:
    import torch

    from nmt import Translator
    from nmt.progress import Silent
    from nmt.runtime.allocator import keep_freed_memory

    keep_freed_memory()  # `nmt generate` does this too.
    if way != THREADS:
        torch.set_num_threads(1)
    translator = Translator.load("model", precision=precision, reporter=Silent())
    return functools.partial(
        translator.translate, shortlist=shortlist, max_len_a=0, max_len_b=MAX_LENGTH
    )


def translate_share(precision: str, shortlist: bool, way: str, lines: list[str]) -> list[str]:
    return load(precision, shortlist, way)(lines)


def ours(precision: str, shortlist: bool, way: str) -> Translate:
    """Load nmt. A pool stands in for `--devices`, whose start would outlast a test set."""
    if way == THREADS:
        return load(precision, shortlist, way)
    cores, spawn = usable_cores(), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(cores, spawn, load, (precision, shortlist, way))
    in_a_process = functools.partial(translate_share, precision, shortlist, way)

    def translate(lines: list[str]) -> list[str]:
        output = lines.copy()
        shares = [lines[core::cores] for core in range(cores)]
        for core, translated in enumerate(pool.map(in_a_process, shares)):
            output[core::cores] = translated
        return output

    return translate


def with_ctranslate2(precision: str, shortlist: bool, batch: str) -> Translate:
    """Load CTranslate2 with a batch on each core, which is its fastest way through a file."""
    import ctranslate2

    script = runpy.run_path("ct2/translate.py")
    translator = ctranslate2.Translator(
        "ct2", compute_type=precision, inter_threads=usable_cores(), intra_threads=1
    )

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_batch(
            list(map(script["split"], lines)),
            beam_size=script["SETTINGS"]["beam"],
            length_penalty=script["SETTINGS"]["lenpen"],
            max_decoding_length=MAX_LENGTH,
            max_batch_size=int(batch),
            use_vmap=shortlist,
        )
        return [script["join"](result.hypotheses[0]) for result in results]

    return translate


TOOLKITS = {"nmt": ours, "CTranslate2": with_ctranslate2}


def time_one(toolkit: str, precision: str, shortlist: bool, way: str) -> None:
    translate = TOOLKITS[toolkit](precision, shortlist, way)
    sources, references = json.loads(Path("text.json").read_bytes())
    output, seconds = translate(sources), []
    for _ in range(PASSES):
        start = time.perf_counter()
        translate(sources)
        seconds.append(time.perf_counter() - start)
    bleu = sacrebleu.corpus_bleu(output, [references]).score
    Path("result.json").write_text(json.dumps([bleu, len(sources) / statistics.median(seconds)]))


def compare(folder: Path, precision: str, shortlist: bool, rounds: int) -> str:
    """Time both toolkits with these settings, and return a row of the table."""
    bleu = {}

    def measure(toolkit: str, way: str) -> tuple[float, Finished]:
        arguments = toolkit, precision, shortlist, way
        code = f"from benchmarks.student import time_one; time_one{arguments}"
        finished = run(folder, sys.executable, "-c", code)
        bleu[toolkit], rate = json.loads((folder / "result.json").read_text())
        return rate, finished

    def fastest(toolkit: str, ways: Sequence[str]) -> str:
        return max(ways, key=lambda way: measure(toolkit, way)[0])

    best = {
        "nmt": fastest("nmt", [THREADS, PROCESSES]),
        "CTranslate2": fastest("CTranslate2", BATCHES_OF_CTRANSLATE2),
    }
    systems = {each: functools.partial(measure, each, best[each]) for each in TOOLKITS}
    name = precision + " with the shortlist" * shortlist
    row = Row(name, "lines/s").in_turns(systems, rounds)
    cells = [f"{row.median(each):,.0f} | {bleu[each]:.2f} | {best[each]}" for each in TOOLKITS]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder that has a shortlist")
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = [list(read_lines(path)) for path in (options.source, options.reference)]
        (folder / "text.json").write_text(json.dumps(text))
        shutil.copytree(options.model, folder / "model")
        nmt(folder, "export --model model --format ctranslate2 --output ct2")
        print("| | nmt, lines/s | BLEU | Its way | CTranslate2, lines/s | BLEU | Its batch |")
        print("|---|---|---|---|---|---|---|")
        for precision, shortlist in itertools.product(("float32", "int8"), (False, True)):
            row = compare(folder, precision, shortlist, options.rounds)
            print(row, flush=True)


if __name__ == "__main__":
    main()
