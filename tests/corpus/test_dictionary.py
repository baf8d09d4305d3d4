import pytest

import nmt as api
from tests.corpus.common import DEMO, dropped, pairs_of, prepare, write_pairs
from tests.helpers import write_lines

TEXT = list(dict(DEMO).items())


def write_table(path, rows):
    write_lines(path, ["\t".join(row) for row in rows])


def test_entries_are_trained_on_and_neither_held_out_nor_judged(nmt):
    prepare(nmt, TEXT[:1200])
    sets = pairs_of(nmt, "valid"), pairs_of(nmt, "test")
    # As sentences, these would be dropped as misaligned, as a copy and for their lengths.
    entries = [(TEXT[2000 + n][0], TEXT[3000 + n][1]) for n in range(100)]
    entries += [("taxi", "Taxi"), ("ox", "ein kastriertes männliches Rind, das Lasten zieht")]
    write_table(nmt.root / "d.tsv", [("en", "de"), *entries])
    api.prepare(
        "y",
        source_lang="en",
        target_lang="de",
        train=nmt.root / "x",
        workdir=nmt.root,
        dictionary=nmt.root / "d.tsv",
    )
    nmt("prepare x --dictionary d.tsv")
    assert pairs_of(nmt)[-len(entries) :] == entries
    assert (pairs_of(nmt, "valid"), pairs_of(nmt, "test")) == sets
    assert (nmt.root / "data/y/test.de").read_text() == (nmt.root / "data/x/test.de").read_text()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("bank", "Bank"), ("bank", "Ufer")], None),
        ([("bank", "Bank; Ufer (Fluss; See);")], [("bank", "Bank"), ("bank", "Ufer (Fluss; See)")]),
        ([("bank", "1. Bank; 2. Ufer")], [("bank", "Bank"), ("bank", "Ufer")]),
        ([("car; auto", "Wagen")], [("car", "Wagen"), ("auto", "Wagen")]),
        ([("one; two", "eins; zwei")], [("one", "eins"), ("two", "zwei")]),
        ([("put", "1. tun; legen 2. etw.")], [("put", "tun"), ("put", "legen"), ("put", "etw.")]),
        ([("first or second class", "1. oder 2. Klasse")], None),
        ([("I came, and saw.", "Ich kam; ich sah es.")], None),
    ],
)
def test_a_word_may_have_several_senses(nmt, rows, expected):
    write_table(nmt.root / "d.tsv", [("English", "German"), *rows])
    prepare(nmt, TEXT[:5], "--dictionary d.tsv")
    assert pairs_of(nmt)[5:] == (expected or rows)


def test_an_entry_that_is_a_test_sentence_is_not_trained_on(nmt):
    write_pairs(nmt.root / "t", [("Thanks.", "Danke.")])
    write_table(nmt.root / "d.tsv", [("thanks", "danke"), ("dog", "Hund")])
    prepare(nmt, TEXT[:5], "--dictionary d.tsv --test t")
    assert pairs_of(nmt)[5:] == [("dog", "Hund")] and dropped(nmt) == [("overlap", 1)]


def test_it_has_its_own_columns_and_serves_the_languages_that_it_has(nmt):
    write_table(nmt.root / "a.tsv", [(s, t, f"fr {t}") for s, t in TEXT[:5]])
    write_table(nmt.root / "d.tsv", [("fr", "en"), ("chien", "dog")])
    columns = "--source-column 1 --target-column 2,3"
    notes = nmt(f"prepare x -s en -t de,fr --train a.tsv {columns} --dictionary d.tsv").stderr
    assert "en-de: 5 train" in notes and "en-fr: 6 train" in notes
    assert (nmt.root / "data/x/train.fr.lines").read_text().endswith("\nchien\n")


def test_mistakes_are_named(nmt):
    write_pairs(nmt.root / "x", TEXT[:5])
    write_table(nmt.root / "d.tsv", [("en", "fr"), ("dog", "chien")])
    for options, message in {
        "--train x --dictionary none.tsv": "none.tsv does not exist",
        "--train x --dictionary d.tsv": "A dictionary is a table, with columns such as en and de",
        "--train d.tsv --dictionary d.tsv": "given twice",
        "--dictionary d.tsv": "--train",
    }.items():
        assert message in nmt.fails(f"prepare x -s en -t de {options}")
