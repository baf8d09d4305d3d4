"""Measure `translate` on a large memory, a large text file, a long paragraph and a folder."""

import argparse
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import ROOT, nmt
from benchmarks.mining import read_corpus

_PAIRS = 1_000_000
_TEXT_BYTES = 20_000_000


def memory(folder: Path, translate: str, data: Path) -> Iterator[tuple[str, object]]:
    english, french = read_corpus(data, "Europarl en-fr")
    rows = (f"{source}\t{target}\n" for source, target in zip(english, french, strict=True))
    with (folder / "memory.tsv").open("w", encoding="utf-8") as table:
        table.writelines(["source\ttarget\n", *itertools.islice(rows, _PAIRS)])
    command = f"{translate} one.txt -o one.out.txt --memory memory.tsv"
    yield "One sentence, with a new memory of a million pairs", nmt(folder, command)
    yield "The same, the second time", nmt(folder, f"{command} --force")
    near = (line.replace(" the ", " a ", 1) for line in english[:_PAIRS:1000])
    (folder / "near.txt").write_text("\n\n".join(near), "utf-8")
    command = f"{translate} near.txt -o near.out.txt --memory memory.tsv --review review.csv"
    yield "1,000 sentences, with their near matches in a review", nmt(folder, command)


def text(folder: Path, translate: str, data: Path) -> Iterator[tuple[str, object]]:
    captions = itertools.cycle(read_corpus(data, "Multi30k")[0])
    lines = (f"{line.rstrip('.')} at {number}.\n" for number, line in enumerate(captions))
    with (folder / "large.txt").open("w", encoding="utf-8") as file:
        size = 0
        while size < _TEXT_BYTES:
            size += file.write(" ".join(map(str.strip, itertools.islice(lines, 5))) + "\n\n")
    command = f"{translate} large.txt -o large.out.txt --beam 1 --precision int8"
    yield "A text file of 20 MB, greedily in int8", nmt(folder, command)


def paragraph(folder: Path, translate: str, data: Path) -> Iterator[tuple[str, object]]:
    words = (line.split(" ", 3) for line in read_corpus(data, "Multi30k")[0][:4000])
    tagged = (f"{a} **{b}** *{c}* {' '.join(rest)}" for a, b, c, *rest in words)
    (folder / "long.md").write_text(" ".join(tagged), "utf-8")
    command = f"{translate} long.md -o long.out.md"
    yield "One paragraph of Markdown, with 4,000 sentences and 16,000 tags", nmt(folder, command)


def manual(folder: Path, translate: str, data: Path) -> Iterator[tuple[str, object]]:
    shutil.copytree(ROOT / "docs", folder / "docs")
    yield "This manual, as a folder", nmt(folder, command := f"{translate} docs -o translated")
    with (folder / "docs/index.md").open("a", encoding="utf-8") as page:
        page.write("\nA dog runs.\n")
    yield "The same, after one sentence has changed", nmt(folder, command)


PARTS = {part.__name__: part for part in (memory, text, paragraph, manual)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("model", type=Path, help="a model that translates from English")
    parser.add_argument("--part", action="append", choices=PARTS, help="by default all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        folder, translate = Path(place), "translate --model model"
        os.environ["NMT_CACHE"] = str(folder / "cache")
        shutil.copytree(options.model, folder / "model")
        (folder / "one.txt").write_text("A dog runs.\n")
        for search in ("", "--beam 1 --precision int8"):  # This compiles the kernels.
            nmt(folder, f"{translate} one.txt -o one.out.txt --force {search}")
        alone = nmt(folder, f"{translate} one.txt -o one.out.txt --force")
        print(f"| Work | Time and peak memory |\n|---|---|\n| One sentence | {alone} |")
        for name in options.part or PARTS:
            for work, cost in PARTS[name](folder, translate, options.data.resolve()):
                print(f"| {work} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
