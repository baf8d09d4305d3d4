"""The demo corpus with a third language. Its "French" is the English in capitals, backwards.

So a test can see at a glance which language a line is in.
"""

import json
import re

import numpy as np

from tests.helpers import demo_lines, write_lines

LANGUAGES = ("en", "de", "fr")
FILES = "--train raw/train --valid raw/valid --test raw/test"


def rows(split="train", count=None, skip=0):
    pairs = zip(demo_lines(f"{split}.en"), demo_lines(f"{split}.de"), strict=True)
    found = [{"en": english, "de": german, "fr": french(english)} for english, german in pairs]
    return found[skip:][:count]


def french(english):
    """Each word is spelt backwards, and stays in its place."""
    return re.sub(r"\w+", lambda word: word[0][::-1], english.upper())


def write_rows(prefix, own, languages=LANGUAGES):
    for code in languages:
        write_lines(prefix.with_name(f"{prefix.name}.{code}"), [row[code] for row in own])


def write_three(folder, **sizes):
    for split, size in sizes.items():
        write_rows(folder / split, rows(split, size))


def language_of(line):
    if sum(map(str.isupper, line)) > sum(map(str.islower, line)):
        return "fr"
    return "en" if {"the", "a", "an"} & set(line.lower().split()) else "de"


def stored_pairs(cli, split="train", name="x"):
    """{"en-de": pairs}, read as docs/reference/formats.md describes the files."""
    folder, found = cli.root / "data" / name, {}
    for entry in json.loads((folder / "corpus.json").read_text("utf-8"))["bitexts"][split]:
        sources, targets = ((folder / f).read_text("utf-8").splitlines() for f in entry["files"])
        numbers = [(line, line) for line in range(len(sources))]
        if "index" in entry:
            numbers = np.fromfile(folder / entry["index"], "<u4").reshape(-1, 2)
        found["-".join(entry["languages"])] = [(sources[s], targets[t]) for s, t in numbers]
    return found


def pairs_in(own, *directions):
    return {d: [tuple(row[code] for code in d.split("-")) for row in own] for d in directions}
