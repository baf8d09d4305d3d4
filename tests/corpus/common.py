"""The tests of `prepare` share these helpers."""

import json

from nmt.text.lines import read_lines
from tests.helpers import demo_lines, write_lines

DEMO = list(zip(demo_lines("train.en"), demo_lines("train.de"), strict=True))


def pairs_of(cli, split="train", languages=("en", "de")):
    sides = (read_lines(cli.root / f"data/x/{split}.{lang}") for lang in languages)
    return list(zip(*sides, strict=True))


def dropped(cli):
    entries = map(json.loads, read_lines(cli.root / "data/x/dropped.jsonl"))
    return [(entry["reason"], entry["line"]) for entry in entries]


def write_pairs(prefix, pairs):
    for lang, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        write_lines(prefix.with_name(f"{prefix.name}.{lang}"), lines)


def prepare(nmt, pairs, options=""):
    write_pairs(nmt.root / "x", pairs)
    return nmt(f"prepare x -s en -t de --train x {options}").stderr
