import json
import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.corpus.filters import HashSet
from nmt.text import languages
from nmt.text.lines import read_lines
from tests.corpus.common import DEMO, dropped, pairs_of, prepare, write_pairs

NOISY = [
    ("A dog.", "Ein Hund."),
    ("A dog. ", "Ein Hund."),
    ("A dog.", "Ein Köter."),
    ("Berlin", "BERLIN"),
    ("Held  out.", "Im Training."),
    ("Bell\a here\tnow", "می\u200cخواهم\u200d"),
    ("It’s “so” here…", "So „ist“ es"),
    ("", "Leer."),
    (
        "Ceci est une phrase écrite en français, avec beaucoup de mots.",
        "Das ist ein Satz, der auf Deutsch steht.",
    ),
]


@pytest.mark.parametrize(
    ("setting", "kept", "also_dropped"),
    [
        ("", None, None),
        ("cleaning.drop_duplicates=false", 2, None),
        ("cleaning.drop_copies=false", 4, None),
        ("cleaning.drop_overlap=false", 5, None),
        ("cleaning.drop_empty=false", 8, None),
        ("cleaning.control_characters=drop", None, (6, "control_characters")),
        ("cleaning.drop_wrong_language=true cleaning.max_ratio=null", None, (9, "wrong_language")),
    ],
)
def test_each_filter_has_its_switch(nmt, setting, kept, also_dropped):
    write_pairs(nmt.root / "held", [("Held out.", "Zurückgehalten.")])
    prepare(nmt, NOISY, f"--test news=held {setting}")
    reasons = {2: "duplicate", 4: "copy", 5: "overlap", 8: "empty"}
    reasons |= dict([also_dropped] if also_dropped else [])
    assert dropped(nmt) == [(why, line) for line, why in sorted(reasons.items()) if line != kept]
    assert len(pairs_of(nmt)) + len(dropped(nmt)) == len(NOISY)


def test_tidying_keeps_what_is_text(nmt):
    prepare(nmt, NOISY[5:7], "--valid x cleaning.drop_overlap=false")
    assert pairs_of(nmt) == [("Bell here now", NOISY[5][1]), NOISY[6]]
    nmt("prepare x cleaning.normalise_punctuation=true")
    assert pairs_of(nmt)[1] == ('It\'s "so" here...', 'So "ist" es')
    assert pairs_of(nmt, "valid") == NOISY[5:7]


@pytest.mark.parametrize(
    "target",
    [
        "那只小狗在花园里追着一个红色的球跑。",
        "小さな犬が庭で赤いボールを追いかけている。",
        "สุนัขตัวเล็กวิ่งไล่ลูกบอลสีแดงในสวน",
    ],
)
def test_scripts_without_spaces_are_not_taken_for_one_word(nmt, target):
    prepare(nmt, [("The small dog is chasing a red ball in the garden.", target), ("Hi", target)])
    assert dropped(nmt) == [("length_ratio", 2)]


@given(st.lists(st.lists(st.integers(0, 40), max_size=12), max_size=12))
def test_the_compact_set_agrees_with_a_plain_one(blocks):
    compact, plain = HashSet(), set()
    for block in blocks:
        expected = [value in plain or bool(plain.add(value)) for value in block]
        assert compact.add(np.array(block, np.uint64)).tolist() == expected


def natural(count):
    """Return sentences whose lengths vary as real ones do."""
    draw = random.Random(0)
    picks = (draw.sample(DEMO, draw.choice([1, 1, 2, 3, 5])) for _ in range(count))
    return [tuple(map(" ".join, zip(*pick, strict=True))) for pick in picks]


def warnings_for(nmt, pairs):
    notes = prepare(nmt, pairs)
    warnings = json.loads((nmt.root / "data/x/report.json").read_text("utf-8"))["warnings"]
    for warning in warnings:  # On the screen, options take the place of the names in backticks.
        assert warning.partition("`")[0] in notes
        assert warning in (nmt.root / "data/x/report.txt").read_text()
    return " ".join(warnings)


def shifted(pairs, start):
    sources, targets = zip(*pairs, strict=True)
    return list(zip(sources, targets[:start] + targets[start + 1 :], strict=False))


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda pairs: [pair[::-1] for pair in pairs], "languages look swapped"),
        (lambda pairs: shifted(pairs, 200), "lost from about line 201:"),
        (
            lambda pairs: [(en, de.replace(".", " .")) for en, de in pairs],
            "de side looks tokenised",
        ),
        (lambda pairs: [(en.replace("e", "e@@ "), de) for en, de in pairs], "split into subwords"),
        (
            lambda pairs: [(en, de.encode().decode("latin-1")) for en, de in pairs],
            "another encoding",
        ),
        (lambda pairs: pairs[:100] * 3, "Most pairs were dropped: 200 of 300"),
    ],
)
def test_what_looks_wrong_gets_a_warning(nmt, change, warning):
    assert warning in warnings_for(nmt, change(natural(400)))


def test_swapped_english_is_noticed_without_the_identifier(nmt, monkeypatch):
    languages._identifier.cache_clear()
    monkeypatch.setitem(sys.modules, "py3langid.langid", None)
    assert "swapped" in warnings_for(nmt, [pair[::-1] for pair in natural(99)])
    assert warnings_for(nmt, natural(400)) == ""
    assert "pip install py3langid" in nmt.fails("prepare x cleaning.drop_wrong_language=true")


def test_real_text_is_flagged_only_where_it_is_shifted(nmt, public_data):
    sides = (
        read_lines(public_data / f"wmt14/samples/europarl-20k.en-de.{x}") for x in ("en", "de")
    )
    pairs = list(zip(*sides, strict=True))
    assert warnings_for(nmt, pairs) == ""
    assert "lost from about line 12,3" in warnings_for(nmt, shifted(pairs, 12_345))


def test_the_histogram_counts_the_words_of_the_training_pairs(nmt):
    prepare(nmt, natural(200))
    lengths = json.loads((nmt.root / "data/x/report.json").read_text("utf-8"))["lengths"]["de"]
    assert lengths["6-10"] == sum(6 <= len(de.split()) <= 10 for _, de in pairs_of(nmt))
    assert sum(lengths.values()) == 180
