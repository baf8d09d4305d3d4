"""Time t5-small at beam 4, from English to German, in nmt, transformers and CTranslate2.

Each toolkit runs in a process of its own, with all cores. Loading is left out.
"""

import argparse
import functools
import json
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.common import Finished, Row, nmt, run
from nmt.runtime.processes import usable_cores

Translate = Callable[[list[str]], list[str]]

MODEL, PROMPT = "google-t5/t5-small", "translate English to German: "
BEAM, BATCH, LENGTH = 4, 32, 256


def ours(precision: str) -> Translate:
    from nmt import Translator
    from nmt.progress import Silent
    from nmt.runtime.allocator import keep_freed_memory

    keep_freed_memory()  # `nmt generate` does this too.
    translator = Translator.load("t5", precision=precision, reporter=Silent())
    return functools.partial(translator.translate, beam=BEAM, max_len_b=LENGTH)


def with_transformers(_precision: str) -> Translate:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)

    def translate(lines: list[str]) -> list[str]:
        found, by_length = {}, sorted(lines, key=len)  # Sorted lines need little padding.
        for start in range(0, len(lines), BATCH):
            batch = by_length[start : start + BATCH]
            inputs = tokenizer([PROMPT + x for x in batch], padding=True, return_tensors="pt")
            ids = model.generate(**inputs, num_beams=BEAM, max_length=LENGTH, early_stopping=True)
            found |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [found[line] for line in lines]

    return translate


def with_ctranslate2(precision: str) -> Translate:
    """Load CTranslate2 with a batch on each core, which is its fastest way through a file."""
    import ctranslate2

    script = runpy.run_path("ct2/translate.py")
    translator = ctranslate2.Translator(
        "ct2", compute_type=precision, inter_threads=usable_cores(), intra_threads=1
    )

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_batch(
            [script["split"](PROMPT + line) for line in lines],
            beam_size=BEAM,
            max_batch_size=BATCH,
            max_decoding_length=LENGTH,
        )
        return [script["join"](result.hypotheses[0]) for result in results]

    return translate


TOOLKITS = {"nmt": ours, "transformers": with_transformers, "CTranslate2": with_ctranslate2}


def time_one(toolkit: str, precision: str) -> None:
    translate = TOOLKITS[toolkit](precision)
    lines = json.loads(Path("lines.json").read_bytes())
    translate(lines[:1])
    start = time.perf_counter()
    translate(lines)
    print(f"\n{len(lines) / (time.perf_counter() - start)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English sentences, as text or as WMT's SGML")
    parser.add_argument("--every", type=int, default=10, help="take each such line")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    from nmt.formats.segments import read_one_text
    from nmt.progress import Silent

    blocks = read_one_text(options.source, None, "source", Silent())
    lines = [line for block in blocks for line in block][:: options.every]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lines.json").write_text(json.dumps(lines))
        nmt(folder, f"import {MODEL} -s en -t de --output t5")
        nmt(folder, "export --model t5 --format ctranslate2 --output ct2")

        def measure(toolkit: str, precision: str) -> tuple[float, Finished]:
            code = f"from benchmarks.published import time_one; time_one{toolkit, precision}"
            finished = run(folder, sys.executable, "-c", code)
            return float(finished.output.split()[-1]), finished

        for precision in ("float32", "int8"):
            toolkits = [t for t in TOOLKITS if precision == "float32" or t != "transformers"]
            systems = {each: functools.partial(measure, each, precision) for each in toolkits}
            row = Row(precision, "sentences/s").in_turns(systems, options.rounds)
            for each in toolkits:
                speed = f"{row.median(each):.1f} sentences/s, {row.gigabytes[each]:.2f} GB"
                ratio = f" nmt is {row.advantage(each):.2f} times as fast." if each != "nmt" else ""
                print(f"{precision}, {each}: {speed}.{ratio}")


if __name__ == "__main__":
    main()
