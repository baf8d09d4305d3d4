"""Measure how `nmt prepare` finds misaligned pairs, and what that does for a model.

Give the folder of public data. Each corpus is prepared as a user's own files, with the defaults.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from unittest import mock

import numpy as np

import nmt as api
from benchmarks.common import Follower, nmt
from benchmarks.mining import (
    Lines,
    area_under_curve,
    print_parts,
    read_corpus,
    read_ntrex,
    shuffled,
)
from nmt.corpus import misaligned as checking
from nmt.lexicon.misalignment import Misalignment, find_misaligned
from nmt.text.lines import encode_lines, read_lines

LANGUAGES = {
    "Europarl en-de": ("en", "de"),
    "Multi30k": ("en", "de"),
    "KFTT": ("ja", "en"),
    "Europarl en-fr": ("en", "fr"),
}
MOST_PAIRS = 100_000


def write_text(folder: Path, languages: Sequence[str], *sides: Lines) -> None:
    for language, lines in zip(languages, sides, strict=True):
        (folder / f"text.{language}").write_bytes(encode_lines(lines))


def reasons_of(corpus: Path, pairs: int) -> np.ndarray:
    """Return why each line was dropped, or a blank. A pair that was held out counts as kept."""
    reasons = np.full(pairs, "", object)
    for drop in map(json.loads, read_lines(corpus / "dropped.jsonl")):
        reasons[drop["line"] - 1] = "" if drop["reason"] == "held_out" else drop["reason"]
    return reasons


def prepared(languages: Sequence[str], sources: Lines, targets: Lines) -> tuple[np.ndarray, bool]:
    """Return each line's reason to be dropped, and whether the check could tell."""
    with tempfile.TemporaryDirectory() as name:
        write_text(folder := Path(name), languages, sources, targets)
        done = nmt(folder, f"prepare x -s {languages[0]} -t {languages[1]} --train text")
        return reasons_of(folder / "data/x", len(sources)), "No pair was" not in done.output


def shares(reasons: np.ndarray, is_moved: np.ndarray) -> str:
    """Give the share of the moved pairs that go for any reason, and of the others as misaligned."""
    caught, lost = (reasons[is_moved] != "").mean(), (reasons[~is_moved] == "misaligned").mean()
    return f"{caught:.1%} | {lost:.2%}"


def corpora(data: Path, model: str | None) -> Iterator[str]:
    yield "| Corpus | Pairs | Dropped if clean | Of 30% shuffled | Of the others |"
    for name, languages in LANGUAGES.items():
        sources, targets = read_corpus(data, name, MOST_PAIRS)
        mixed, is_moved = shuffled(targets)
        clean = (prepared(languages, sources, targets)[0] == "misaligned").mean()
        noisy = shares(prepared(languages, sources, mixed)[0], is_moved)
        yield f"| {name} | {len(sources):,} | {clean:.2%} | {noisy} |"


def ntrex(data: Path, model: str | None) -> Iterator[str]:
    yield "| NTREX | Pairs | Judged | Dropped |"
    texts, europarl = read_ntrex(data), read_corpus(data, "Europarl en-de", 10_000)
    english, others = ([line for text in texts.values() for line in text[n]] for n in (0, 1))
    trials = {
        "One language": (*texts["deu"], 0),
        "All languages as one target": (english, others, 0),
        "The same, after 10,000 of Europarl": (europarl[0] + english, europarl[1] + others, 10_000),
    }
    for name, (sources, targets, first) in trials.items():
        reasons, could_tell = prepared(("en", "de"), sources, targets)
        dropped = (reasons[first:] == "misaligned").mean()
        yield f"| {name} | {len(sources) - first:,} | {could_tell} | {dropped:.2%} |"


def million(data: Path, model: str | None) -> Iterator[str]:
    yield "| Europarl en-fr | Of 30% shuffled | Of the others | The command | Without the check |"
    sources, targets = read_corpus(data, "Europarl en-fr", 1_000_000)
    mixed, is_moved = shuffled(targets)
    with tempfile.TemporaryDirectory() as name:
        write_text(folder := Path(name), ("en", "fr"), sources, mixed)
        checked = nmt(folder, "prepare x -s en -t fr --train text")
        plain = nmt(folder, "prepare y -s en -t fr --train text cleaning.drop_misaligned=false")
        noisy = shares(reasons_of(folder / "data/x", len(sources)), is_moved)
    yield f"| {len(sources):,} | {noisy} | {checked} | {plain} |"


def judged(sources: Lines, targets: Lines, model: str | None) -> Misalignment:
    """Prepare English-French pairs with no other cleaning, and return what the check found."""
    found = []

    def spy(*arguments, **keywords):
        found.append(find_misaligned(*arguments, **keywords))
        return found[0]

    off = {"max_words": None, "max_ratio": None, "drop_copies": False, "drop_duplicates": False}
    with tempfile.TemporaryDirectory() as name, mock.patch.object(checking, "find_misaligned", spy):
        write_text(Path(name), ("en", "fr"), sources, targets)
        common = {"overrides": {"cleaning": off}, "workdir": name, "reporter": Follower()}
        text = Path(name, "text")
        api.prepare(
            "x", source_lang="en", target_lang="fr", train=text, filter_with=model, **common
        )
    return found[0]


def refresd(data: Path, model: str | None) -> Iterator[str]:
    rows = [line.split("\t") for line in read_lines(data / "refresd/refresd.en-fr.tsv")][1:]
    _, labels, sources, targets = map(list, zip(*rows, strict=True))
    is_same, is_unrelated = (np.array(labels) == n for n in ("no_meaning_difference", "unrelated"))
    europarl = read_corpus(data, "Europarl en-fr", MOST_PAIRS)
    trials = {
        "Alone": (sources, targets, None),
        "Among 100,000 pairs of Europarl": (sources + europarl[0], targets + europarl[1], None),
    } | ({f"Alone, with {model}": (sources, targets, model)} if model else {})
    yield "| REFreSD | AUC, equivalent | AUC, unrelated | Equivalent dropped | Unrelated dropped |"
    for name, trial in trials.items():
        found = judged(*trial)
        evidence, is_dropped = found.evidence[: len(rows)], found.is_misaligned[: len(rows)]
        areas = (area_under_curve(evidence[m], evidence[~m]) for m in (is_same, ~is_unrelated))
        drops = (f"{is_dropped[mask].mean():.1%}" for mask in (is_same, is_unrelated))
        yield f"| {name} | {' | '.join([*(f'{area:.3f}' for area in areas), *drops])} |"


def training(data: Path, model: str | None) -> Iterator[str]:
    yield "| Multi30k | Training pairs | BLEU on test2016 |"
    sources, targets = read_corpus(data, "Multi30k")
    mixed, is_moved = shuffled(targets)
    trials = {
        "30% shuffled": (sources, mixed),
        "The other 70% alone": [list(compress(side, ~is_moved)) for side in (sources, targets)],
    }
    sets = "--valid", data / "multi30k/val", "--test", data / "multi30k/test_2016_flickr"
    for name, sides in trials.items():
        with tempfile.TemporaryDirectory() as place:
            write_text(folder := Path(place), ("en", "de"), *sides)
            nmt(folder, "prepare x -s en -t de --train text", *sets)
            for command in ("train", "average", "generate"):
                nmt(folder, command)
            bleu = api.score(workdir=folder, reporter=Follower())["bleu"].score
            yield f"| {name} | {api.Corpus.at(folder / 'data/x').splits['train']:,} | {bleu:.1f} |"


PARTS = {part.__name__: part for part in (corpora, ntrex, million, refresd, training)}


def main() -> None:
    print_parts(argparse.ArgumentParser(description=__doc__), PARTS)


if __name__ == "__main__":
    main()
