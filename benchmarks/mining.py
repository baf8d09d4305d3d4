"""Measure the alignment of sentences and the pairing of documents.

Give the folder of public data. Text+Berg has links that were made by hand. The other documents are
made from aligned corpora, by merging and dropping sentences at random.
"""

import argparse
import ast
import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import ROOT, run
from nmt.lexicon.misalignment import Misalignment, PairScorer, find_misaligned
from nmt.mining.alignment import Alignment, align_sentences
from nmt.mining.pairing import pair_documents
from nmt.mining.sides import Document
from nmt.mining.similarity import Encoder
from nmt.text.lines import read_lines

Lines = Sequence[str]
GoldLink = tuple[tuple[int, ...], tuple[int, ...]]

CORPORA = {
    "Europarl en-fr": ("europarl-en-fr/part?.en.xz", "europarl-en-fr/part?.fr.xz"),
    "Europarl en-de": ("wmt14/samples/europarl-20k.*.en", "wmt14/samples/europarl-20k.*.de"),
    "KFTT": ("kftt/train.ja.xz", "kftt/train.en.xz"),
    "Multi30k": ("multi30k/train.en.gz", "multi30k/train.de.gz"),
}


class Case(NamedTuple):
    source: Document
    target: Document
    gold: list[GoldLink]


def read_corpus(data: Path, name: str, most: int | None = None) -> list[list[str]]:
    sides = (map(read_lines, sorted(data.glob(pattern))) for pattern in CORPORA[name])
    return [list(itertools.islice(itertools.chain(*parts), most)) for parts in sides]


def read_ntrex(data: Path) -> dict[str, tuple[Lines, Lines]]:
    english = list(read_lines(data / "ntrex/newstest2019-src.eng.txt"))
    paths = sorted(data.glob("ntrex/newstest2019-ref.*.txt"))
    return {path.suffixes[0][1:]: (english, list(read_lines(path))) for path in paths}


def read_textberg(data: Path, name: str) -> Case:
    paths = (data / f"textberg/{name}.{suffix}" for suffix in ("de", "fr", "defr"))
    source, target, links = (list(read_lines(path)) for path in paths)
    sides = (map(ast.literal_eval, line.split(":")[:2]) for line in links)
    return Case(Document(source), Document(target), [(tuple(s), tuple(t)) for s, t in sides])


def disturbed(
    sources: Lines, targets: Lines, rate: float = 0.05, seed: int = 0, lacking: range = range(0)
) -> Case:
    """Make two documents of aligned lines. The target loses the lines in `lacking`.

    On each side, the share `rate` of the links merges two sentences, and half as many drop one.
    """
    random, line = np.random.default_rng(seed), 0
    shapes = [(1, 1), (1, 2), (2, 1), (1, 0), (0, 1)]
    chances = [1 - 3 * rate, rate, rate, rate / 2, rate / 2]
    case = Case(Document([]), Document([]), [])
    while line < len(sources):
        shape = (1, 0) if line in lacking else shapes[random.choice(len(shapes), p=chances)]
        link = []
        for document, lines, size in zip(case, (sources, targets), shape, strict=False):
            own = lines[line : line + max(shape)]
            own = [" ".join(own)] if size == 1 else own[:size]
            link.append(tuple(range(len(document.sentences), len(document.sentences) + len(own))))
            document.sentences.extend(own)
        case.gold.append(tuple(link))
        line += max(shape)
    return case


def shuffled(targets: Lines, share: float = 0.3) -> tuple[list[str], np.ndarray]:
    """Move a share of the targets to each other's places. Return all, and a mask of those moved."""
    chosen = np.random.default_rng(1).permutation(len(targets))[: int(share * len(targets))]
    order = np.arange(len(targets))
    order[chosen] = np.roll(chosen, 1)
    return [targets[index] for index in order], order != np.arange(len(targets))


def strict_f1(
    alignments: Sequence[Alignment], cases: Sequence[Case], counts_unpaired: bool = True
) -> float:
    """Count a link as right only if both of its sets of sentences are.

    As in Vecalign's scorer, a sentence without a partner counts for precision and not for recall.
    """
    made = {
        (number, tuple(link.source), tuple(link.target))
        for number, alignment in enumerate(alignments)
        for link in (alignment.links if counts_unpaired else alignment.pairs)
    }
    gold = {(number, *link) for number, case in enumerate(cases) for link in case.gold}
    gold_pairs = {link for link in gold if link[1] and link[2]}
    precision, recall = (
        len(made & gold) / max(1, len(made)),
        len(made & gold_pairs) / len(gold_pairs),
    )
    return 2 * precision * recall / (precision + recall) if recall else 0.0


def align(cases: Sequence[Case], encoder: Encoder | None = None) -> list[Alignment]:
    return align_sentences([case[:2] for case in cases], encoder=encoder)


def check(sources: Lines, targets: Lines, model: PairScorer | None = None) -> Misalignment:
    starts = range(0, len(sources), 5000)
    return find_misaligned(
        lambda: ((sources[n : n + 5000], targets[n : n + 5000]) for n in starts), model=model
    )


def area_under_curve(higher: np.ndarray, lower: np.ndarray) -> float:
    return float((1 + np.sign(higher[:, None] - lower).mean()) / 2)


def textberg(data: Path, model: str | None) -> Iterator[str]:
    encoders: dict[str, Encoder | None] = {"none": None}
    if model:
        from nmt.mining.models import load_encoder

        encoders[model] = load_encoder(model, ("de", "fr"))
    yield "| Text+Berg | Encoder | Strict F1 | Of pairs alone | Each document by itself | Seconds |"
    for split, names in {"dev": ["dev"], "test": [f"test{n}" for n in range(7)]}.items():
        cases = [read_textberg(data, name) for name in names]
        for name, encoder in encoders.items():
            began = time.perf_counter()
            together, seconds = align(cases, encoder), time.perf_counter() - began
            alone = [align([case], encoder)[0] for case in cases]
            scores = (
                strict_f1(together, cases),
                strict_f1(together, cases, False),
                strict_f1(alone, cases),
            )
            yield f"| {split} | {name} | {' | '.join(f'{s:.3f}' for s in scores)} | {seconds:.1f} |"


def scripts(data: Path, model: str | None) -> Iterator[str]:
    yield "| NTREX, English and | Strict F1 | Pairs between unrelated halves |"
    for seed, (language, (english, other)) in enumerate(read_ntrex(data).items(), 100):
        cases, half = [disturbed(english, other, seed=seed)], len(english) // 2
        (unrelated,) = align_sentences([(Document(english[:half]), Document(other[half:]))])
        yield f"| {language} | {strict_f1(align(cases), cases):.3f} | {len(unrelated.pairs)} |"


def books(data: Path, model: str | None) -> Iterator[str]:
    yield "| Book | Lines | Target lacks | Strict F1 | Seconds | GB of the process |"
    ten_thousand = [range(0), range(1000), range(4500, 5500), range(9000, 10_000)]
    trials = [(name, 10_000, gap) for name in ("Europarl en-fr", "KFTT") for gap in ten_thousand]
    for name, lines, gap in [*trials, ("Europarl en-fr", 100_000, range(45_000, 55_000))]:
        # Each book gets a process of its own, so that its peak memory can be read.
        call = f"one_book({str(data)!r}, {name!r}, {lines}, {gap})"
        code = f"from benchmarks.mining import one_book; {call}"
        figures = run(ROOT, sys.executable, "-c", code).output.strip()
        yield f"| {name} | {lines:,} | {f'{gap[0]:,} to {gap[-1]:,}' if gap else ''} | {figures} |"


def one_book(data: str, name: str, lines: int, lacking: range) -> None:
    cases = [disturbed(*read_corpus(Path(data), name, lines), lacking=lacking)]
    began = time.perf_counter()
    alignments, seconds = align(cases), time.perf_counter() - began
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{strict_f1(alignments, cases, False):.3f} | {seconds:.1f} | {gigabytes:.2f}")


def pairing(data: Path, model: str | None) -> Iterator[str]:
    yield "| Documents of 20 lines | On each side | With a partner | Found | Wrong | Seconds |"
    for name, count in itertools.product(("Europarl en-fr", "KFTT"), (200, 2000)):
        sources, targets = read_corpus(data, name, 22 * count)
        starts = range(0, len(sources), 20)
        cases = [disturbed(sources[n : n + 20], targets[n : n + 20], seed=n) for n in starts]
        order = np.random.default_rng(0).permutation(np.arange(len(cases) - count, len(cases)))
        began = time.perf_counter()
        pairs = pair_documents([c.source for c in cases[:count]], [cases[n].target for n in order])
        seconds, right = time.perf_counter() - began, sum(order[t] == s for s, t, _ in pairs)
        cells = count, 2 * count - len(cases), right, len(pairs) - right
        yield f"| {name} | {' | '.join(f'{n:,}' for n in cells)} | {seconds:.1f} |"


PARTS = {part.__name__: part for part in (textberg, scripts, books, pairing)}


def print_parts(
    parser: argparse.ArgumentParser, parts: Mapping[str, Callable[..., Iterator[str]]]
) -> None:
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--model", help="such as sentence-transformers/LaBSE")
    options = parser.parse_args()
    for name in options.part or parts:
        for number, row in enumerate(parts[name](options.data.resolve(), options.model)):
            print(row if number else f"\n{row}\n{'|---' * (row.count('|') - 1)}|", flush=True)


def main() -> None:
    print_parts(argparse.ArgumentParser(description=__doc__), PARTS)


if __name__ == "__main__":
    main()
