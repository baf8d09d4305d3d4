"""A student at its own beam: what the shortlist and int8 give, in nmt and in CTranslate2.

Each setting runs in a process of its own, with all cores, from text to text. Loading is left out.
"""

import argparse
import functools
import itertools
import json
import runpy
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu

from benchmarks.common import Finished, Row, nmt, run
from nmt.parallel import usable_cores
from nmt.text.lines import read_lines

Translate = Callable[[list[str]], list[str]]

PASSES = 5  # A student is through a test set in less than a second.
BATCHES_OF_CTRANSLATE2 = (32, 64, 128, 256)
# The toolkits' own limits differ, and a line that loops would cost one of them more time and BLEU.
MAX_LENGTH = 128


def ours(precision: str, shortlist: bool, _batch: int) -> Translate:
    from nmt import Translator
    from nmt.parallel import keep_freed_memory
    from nmt.progress import Silent

    keep_freed_memory()  # As `nmt generate` does.
    translator = Translator.load("model", precision=precision, reporter=Silent())
    return functools.partial(
        translator.translate, shortlist=shortlist, max_len_a=0, max_len_b=MAX_LENGTH
    )


def with_ctranslate2(precision: str, shortlist: bool, batch: int) -> Translate:
    """With a batch on each core, which is its fastest way through a file."""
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
            max_batch_size=batch,
            use_vmap=shortlist,
        )
        return [script["join"](result.hypotheses[0]) for result in results]

    return translate


TOOLKITS = {"nmt": ours, "CTranslate2": with_ctranslate2}


def time_one(toolkit: str, precision: str, shortlist: bool, batch: int) -> None:
    translate = TOOLKITS[toolkit](precision, shortlist, batch)
    sources, references = json.loads(Path("text.json").read_bytes())
    output, seconds = translate(sources), []
    for _ in range(PASSES):
        start = time.perf_counter()
        translate(sources)
        seconds.append(time.perf_counter() - start)
    bleu = sacrebleu.corpus_bleu(output, [references]).score
    print(f"\n{bleu} {len(sources) / statistics.median(seconds)}")


def compare(folder: Path, precision: str, shortlist: bool, rounds: int) -> str:
    """A row of the table."""
    bleu = {}

    def measure(toolkit: str, batch: int) -> tuple[float, Finished]:
        arguments = toolkit, precision, shortlist, batch
        code = f"from benchmarks.student import time_one; time_one{arguments}"
        finished = run(folder, sys.executable, "-c", code)
        bleu[toolkit], rate = map(float, finished.output.split()[-2:])
        return rate, finished

    batch = max(BATCHES_OF_CTRANSLATE2, key=lambda size: measure("CTranslate2", size)[0])
    systems = {each: functools.partial(measure, each, batch) for each in TOOLKITS}
    name = precision + " with the shortlist" * shortlist
    row = Row(name, "lines/s").in_turns(systems, rounds)
    cells = [f"{row.median(each):,.0f} | {bleu[each]:.2f}" for each in TOOLKITS]
    return f"| {name} | {' | '.join(cells)} | {batch} |"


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
        print("| | nmt, lines a second | BLEU | CTranslate2, lines a second | BLEU | Its batch |")
        print("|---|---|---|---|---|---|")
        for precision, shortlist in itertools.product(("float32", "int8"), (False, True)):
            print(compare(folder, precision, shortlist, options.rounds), flush=True)


if __name__ == "__main__":
    main()
