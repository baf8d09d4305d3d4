import gzip
import json
import runpy
import shutil

import pytest

from tests.corpus.common import write_pairs
from tests.helpers import DEMO, ROOT, demo_lines, snapshot, write_demo, write_lines

PAIRS = [
    ("A dog.", "Ein Hund."),
    ("", "Allein."),
    ("one\rline\u2028only", "nur\x85eine Zeile"),
    ("word " * 300, "Wort " * 300),
    ("Yes", "eins zwei drei vier fünf sechs"),
    ("Alone.", "  "),
    ("A cat.", "Eine Katze."),
]


def test_training_pairs_are_cleaned_and_held_out_ones_never(nmt):
    write_pairs(nmt.root / "x", PAIRS)
    result = nmt("prepare mine -s en -t de --train x --valid x --test x")
    folder = nmt.root / "data/mine"
    assert (folder / "train.en").read_bytes() == b"A dog.\none line only\nA cat.\n"
    assert (folder / "train.de").read_bytes().count(b"\n") == 3
    for name in ("valid.en", "valid.de", "test.en", "test.de"):
        assert (folder / name).read_bytes() == (nmt.root / f"x.{name[-2:]}").read_bytes()
    dropped = json.loads((folder / "report.json").read_text("utf-8"))["dropped"]
    lines = {reason: [e["line"] for e in entry["examples"]] for reason, entry in dropped.items()}
    expected = {"empty": [2, 6], "not_utf8": [], "too_long": [4], "length_ratio": [5]}
    assert lines == {reason: [] for reason in lines} | expected
    assert "Dropped 2 training pairs: a side is empty" in result.stderr
    assert "The test split is the training text" in result.stderr and result.stdout == ""


def test_unequal_line_counts_are_refused_and_the_earlier_corpus_stays(toy):
    before = snapshot(toy.root / "data")
    write_lines(toy.root / "bad.en", ["a", "b", "c"])
    write_lines(toy.root / "bad.de", ["a"] * 5)
    message = toy.fails("prepare toy -s en -t de --train bad")
    assert "bad.en has 3 lines" in message and "bad.de has 5" in message
    assert snapshot(toy.root / "data") == before


def test_odd_paths_languages_and_several_files(nmt):
    folder = nmt.root / "é, a=b ${x} (1)"
    write_lines(folder / "a.en", ["Yes"])
    write_lines(folder / "a.no", ["Ja"])
    (folder / "b.en.gz").write_bytes(gzip.compress(b"\xef\xbb\xbfNo\r\n"))
    (folder / "b.no.gz").write_bytes(gzip.compress(b"Nei"))
    prefixes = ["--trainpref", folder / "a", "--train", folder / "b"]
    nmt(["prepare", "2024", "--source-lang", "en", "--target-lang", "no", *prefixes])
    assert (nmt.root / "data/2024/train.no").read_bytes() == b"Ja\nNei\n"
    assert (nmt.root / "data/2024/train.en").read_bytes() == b"Yes\nNo\n"
    assert "up to date" in nmt("prepare 2024").stderr


def test_the_users_files_are_never_overwritten(nmt):
    write_pairs(nmt.root / "data/mine/train", PAIRS)
    before = snapshot(nmt.root)
    assert "overwrite your file" in nmt.fails("prepare mine -s en -t de --train data/mine/train")
    assert snapshot(nmt.root) == before


def test_changed_files_are_prepared_again_and_vanished_ones_are_not_needed(toy):
    write_demo(toy.root / "raw", train=90)
    assert "preparing it again" in toy("binarize").stderr
    assert len((toy.root / "data/toy/train.en").read_text().splitlines()) == 90
    shutil.rmtree(toy.root / "raw")
    assert "using it as prepared" in toy("binarize").stderr


def test_a_split_can_be_left_out_and_added_again(toy):
    toy("prepare toy -s en -t de --train raw/train holdout.valid=0")
    assert "valid.en" not in toy("binarize").stderr
    toy("prepare toy -s en -t de --train raw/train --valid raw/valid")
    assert "valid.en" in toy("binarize").stderr


def test_a_kill_while_the_files_move_in_is_made_good(toy):
    folder = toy.root / "data/toy"
    before = snapshot(folder)
    (folder / ".incoming").mkdir()
    (folder / "train.de").rename(folder / ".incoming/train.de")
    (folder / "train.de").write_text("an older version\n")
    toy("bpe")
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("prepare multi30k-en-d", "Did you mean multi30k-en-de?"),
        ("prepare mine --train x", "give --source-lang, --target-lang"),
        ("prepare mine -s en -t de --train x.en", "Did you mean"),
        ("prepare mine -s en -t fr --train x", "x.fr does not exist"),
        ("prepare mine -s en -t en --train x", "must differ"),
        ("prepare ../mine -s en -t de --train x", "not a path"),
        ("prepare mine -s en -t de --train x cleaning.max_words=1", "gives no train pairs"),
        ("prepare", "nmt prepare NAME"),
    ],
)
def test_mistakes_get_a_remedy(nmt, command, message):
    write_pairs(nmt.root / "x", PAIRS)
    assert message in nmt.fails(command)


def test_the_demo_is_what_its_script_writes_and_its_test_set_is_unseen(tmp_path):
    runpy.run_path(str(ROOT / "data/make_demo.py"))["main"](tmp_path)
    assert snapshot(tmp_path) == snapshot(DEMO)
    for lang in ("en", "de"):
        assert not set(demo_lines(f"test.{lang}")) & set(demo_lines(f"train.{lang}"))


@pytest.mark.parametrize("direction", ["en-de", pytest.param("de-en", marks=pytest.mark.slow)])
def test_multi30k_from_a_mirror(nmt, public_data, direction):
    nmt(["prepare", f"multi30k-{direction}", "--mirror", public_data / "multi30k"])
    folder = nmt.root / f"data/multi30k-{direction}"
    manifest = json.loads((folder / "corpus.json").read_text())
    assert manifest["splits"] == {"train": 28_998, "valid": 1014, "test": 1000}
    assert manifest["source_lang"] == direction[:2]
    published = gzip.decompress((public_data / "multi30k/test_2016_flickr.de.gz").read_bytes())
    assert (folder / "test.de").read_bytes() == published


def test_a_change_is_not_ignored_because_another_file_is_gone(toy):
    (toy.root / "raw/test.de").unlink()
    assert "The cleaning has changed" in toy.fails("binarize cleaning.max_words=6")
    write_demo(toy.root / "raw", train=90)
    message = toy.fails("binarize")
    assert "train.en has changed" in message and "test.de does not exist" in message


def test_new_files_keep_the_corpus_languages(toy):
    assert "8 train pairs" in toy("prepare toy --train raw/valid").stderr


def test_files_inside_the_corpus_folder_are_read_and_left_alone(nmt):
    write_lines(nmt.root / "data/mine/pairs.tsv", ["A dog.\tEin Hund."])
    write_pairs(nmt.root / "data/mine/more", PAIRS)
    before = snapshot(nmt.root)
    nmt(
        "prepare mine -s en -t de --train data/mine/pairs.tsv --train data/mine/more "
        "--valid data/mine/more cleaning.drop_overlap=false"
    )
    assert before.items() <= snapshot(nmt.root).items()
    before = snapshot(nmt.root)
    assert "overwrite your file" in nmt.fails("prepare mine --train data/mine/valid")
    assert snapshot(nmt.root) == before


def test_blank_lines_at_the_very_end_are_no_misalignment(nmt):
    write_lines(nmt.root / "x.en", ["Yes", "No", "", ""])
    write_lines(nmt.root / "x.de", ["Ja", "Nein"])
    assert "2 train pairs" in nmt("prepare mine -s en -t de --train x").stderr
    write_lines(nmt.root / "x.de", ["Ja", "Also", "Nein"])
    assert "has 4 lines" in nmt.fails("prepare mine")
