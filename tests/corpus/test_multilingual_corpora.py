import json
import random
import shutil

import pytest

import nmt as library
from nmt.formats.aligned import AlignedFiles
from tests.formats.forms import workbook, write_files
from tests.helpers import snapshot, write_lines
from tests.three_languages import (
    FILES,
    LANGUAGES,
    pairs_in,
    rows,
    stored_pairs,
    write_rows,
    write_three,
)

ROWS = rows(count=30)
ALL_FOR_TRAINING = "holdout.valid=0 holdout.test=0"


def table(header, separator="\t", order=LANGUAGES, above=""):
    lines = [header, *(separator.join(row[code] for code in order) for row in ROWS)]
    return above + "\n".join(lines) + "\n"


def tmx(own):
    units = (
        "".join(f'<tuv xml:lang="{c}-XX"><seg>{text}</seg></tuv>' for c, text in row.items())
        for row in own
    )
    body = "".join(f"<tu>{unit}</tu>" for unit in units)
    return f'<tmx version="1.4"><header srclang="en-XX"/><body>{body}</body></tmx>'


FORMS = {
    "prefix": ({f"a.{c}": "".join(f"{r[c]}\n" for r in ROWS) for c in LANGUAGES}, "a"),
    "files": (
        {f"a.{c}": "".join(f"{r[c]}\n" for r in ROWS) for c in LANGUAGES},
        "a.fr --train a.en --train a.de",
    ),
    "folder": ({f"d/a.{c}": "".join(f"{r[c]}\n" for r in ROWS) for c in LANGUAGES}, "d"),
    "tsv": ({"a.tsv": table("en\tde\tfr")}, "a.tsv"),
    "saved by Excel": (
        {"a.csv": table("French;ENGLISH;Deutsch", ";", ("fr", "en", "de"), "Texts;;\n;;\n")},
        "a.csv",
    ),
    "columns": ({"a.tsv": table("")[1:]}, "a.tsv --source-column 1 --target-column 2,3"),
    "xlsx": ({"a.xlsx": workbook([LANGUAGES, *(tuple(r.values()) for r in ROWS)])}, "a.xlsx"),
    "jsonl": ({"a.jsonl": "".join(f"{json.dumps({'translation': r})}\n" for r in ROWS)}, "a.jsonl"),
    "tmx": ({"a.tmx": tmx(ROWS)}, "a.tmx"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_multi_way_form_gives_the_same_pairs(nmt, form):
    files, place = FORMS[form]
    write_files(nmt.root, files)
    nmt(f"prepare x -s en -t de,fr --train {place} {ALL_FOR_TRAINING}")
    assert stored_pairs(nmt) == pairs_in(ROWS, "en-de", "en-fr")


def test_a_row_without_one_language_serves_the_others(nmt):
    gappy = [{c: text for c, text in r.items() if c != "fr" or n % 3} for n, r in enumerate(ROWS)]
    write_files(nmt.root, {"a.tmx": tmx(gappy)})
    errors = nmt(f"prepare x -s en -t de,fr --train a.tmx {ALL_FOR_TRAINING}").stderr
    assert "en-fr leaves out 10 rows" in errors
    complete = [row for row in gappy if "fr" in row]
    assert stored_pairs(nmt) == pairs_in(ROWS, "en-de") | pairs_in(complete, "en-fr")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-t de,cs --train a", "a.cs does not exist"),
        ("-t de -t fr --train a", "give --target-lang de,fr"),
        ("-t de,DE --train a", "twice"),
        ("-t de,fr --train bare.tsv", "does not say which languages"),
        ("-t de,fr --train a.tsv --target-column 2", "one column for each of de,fr"),
        ("-t de,fr --train a --source-tag <x>", "one direction"),
        ("-t de,fr --train a --reverse", "--both-ways"),
    ],
)
def test_what_is_missing_or_ambiguous_is_named(nmt, options, message):
    write_rows(nmt.root / "a", ROWS)
    write_files(nmt.root, {"a.tsv": table("en\tde\tfr")})
    write_lines(nmt.root / "bare.tsv", [f"{row['en']}\t{row['de']}" for row in ROWS])
    assert message in nmt.fails(f"prepare x -s en {options}")


def test_each_sentence_is_stored_and_binarized_once(nmt):
    write_rows(nmt.root / "a", ROWS)
    nmt(f"prepare x -s en,de,fr -t en,de,fr --train a {ALL_FOR_TRAINING}")
    corpus = library.prepare("x", workdir=nmt.root)
    assert len(set(corpus.directions)) == 6 and corpus.splits == {"train": 6 * 30}
    for code in LANGUAGES:
        stored = (corpus.folder / f"train.{code}.lines").read_text("utf-8")
        assert stored.splitlines() == [row[code] for row in ROWS]
    tokens = library.binarize("x", workdir=nmt.root)
    assert [path.name for path in tokens.glob("*.bin")] == ["train.bin"]
    assert (tokens / "train.idx").stat().st_size == 8 * (3 * 30 + 1)


def sentences(by_direction):
    return {text for pairs in by_direction.values() for pair in pairs for text in pair}


@pytest.mark.parametrize("seed", range(3))
def test_a_sentence_held_out_in_one_direction_is_trained_on_in_none(nmt, seed):
    """The pairs of languages have different, overlapping rows."""
    chance, everything = random.Random(seed), rows(count=150)
    for pair in ("en-de", "en-fr", "de-fr"):
        write_rows(nmt.root / f"raw/{pair}/a", chance.sample(everything, 100), pair.split("-"))
    write_rows(nmt.root / "news", everything[:5], ("en", "de"))
    places = " ".join(f"--train raw/{pair}/a" for pair in ("en-de", "en-fr", "de-fr"))
    nmt(f"prepare x -s en,de -t de,fr {places} --test news holdout.valid=8 holdout.seed={seed}")
    train, valid, test = (stored_pairs(nmt, split) for split in ("train", "valid", "test"))
    assert all(len(pairs) >= 8 for pairs in valid.values()) and len(valid) == 3
    assert all(len(pairs) > 50 for pairs in train.values())
    assert not sentences(train) & (sentences(valid) | sentences(test))


def test_multi_way_rows_are_held_out_together_and_stay_so_when_text_is_added(nmt):
    write_rows(nmt.root / "a", rows(count=100))
    nmt("prepare x -s en -t de,fr --train a holdout.valid=5 holdout.test=6")
    before = stored_pairs(nmt, "test")
    assert [s for s, _ in before["en-de"]] == [s for s, _ in before["en-fr"]]
    assert [len(pairs) for pairs in stored_pairs(nmt).values()] == [89, 89]
    write_rows(nmt.root / "a", rows(count=200))
    nmt("prepare x")
    assert stored_pairs(nmt, "test") == before
    assert "were training text until now" in nmt("prepare x holdout.seed=2").stderr
    after = stored_pairs(nmt, "test")
    assert after != before and [s for s, _ in after["en-de"]] == [s for s, _ in after["en-fr"]]


def test_lists_that_leave_one_direction_are_refused(nmt):
    assert "leave only en-de" in nmt.fails("prepare x -s en,de -t de --train a")


def test_joined_corpora_keep_their_sets_and_lose_each_others_held_out_sentences(nmt):
    everything = rows(count=50)
    for name, code, train, test in [
        ("german", "de", everything[:40], everything[40:45]),
        ("french", "fr", everything[10:], everything[:3]),
    ]:
        write_rows(nmt.root / f"{name}-train", train, ("en", code))
        write_rows(nmt.root / f"{name}-test", test, ("en", code))
        files = f"--train {name}-train --test {name}-test"
        nmt(f"prepare {name} -s en -t {code} {files} holdout.valid=0")
    nmt("prepare x --join german --join french")
    french = everything[10:40] + everything[45:]
    assert stored_pairs(nmt) == pairs_in(everything[3:40], "en-de") | pairs_in(french, "en-fr")
    test = pairs_in(everything[40:45], "en-de") | pairs_in(everything[:3], "en-fr")
    assert stored_pairs(nmt, "test") == test
    assert len((nmt.root / "data/x/dropped.jsonl").read_text("utf-8").splitlines()) == 8
    assert "into itself" in nmt.fails("prepare german --join german --join french")


def test_an_unchanged_corpus_is_left_alone_and_an_edited_one_is_refused(nmt):
    write_three(nmt.root / "raw", train=60, valid=4, test=4)
    nmt(f"prepare x -s en -t de,fr {FILES}")
    before = snapshot(nmt.root / "data")
    assert "up to date" in nmt("prepare x").stderr
    assert snapshot(nmt.root / "data") == before
    (nmt.root / "data/x/train.en-fr.pairs").write_bytes(bytes(8))
    assert "train.en-fr.pairs has changed" in nmt.fails("binarize")


def test_an_interrupted_preparation_reads_no_finished_pair_again(nmt, monkeypatch):
    write_rows(nmt.root / "a", rows(count=60))
    command = "prepare x -s en -t de,fr --train a"
    nmt(command)
    whole = snapshot(nmt.root / "data")
    shutil.rmtree(nmt.root / "data")
    blocks, started = AlignedFiles.blocks, []

    def interrupted_once(self, reporter):
        started.append(self.languages[1])
        yield from blocks(self, reporter)
        if started == ["de", "fr"]:
            raise KeyboardInterrupt

    monkeypatch.setattr(AlignedFiles, "blocks", interrupted_once)
    nmt.fails(command)
    nmt(command)
    assert started == ["de", "fr", "fr"]
    assert snapshot(nmt.root / "data") == whole


def test_a_small_language_gets_more_pieces_when_the_languages_are_balanced(nmt):
    greek = str.maketrans("abcdefghiklmnoprstuwy", "αβψδεφγηικλμνοπρστθωυ")
    small = [row | {"el": row["en"].lower().translate(greek)} for row in rows(count=15)]
    write_rows(nmt.root / "large", rows(count=1500), ("en", "de"))
    write_rows(nmt.root / "small", small, ("en", "el"))
    nmt(f"prepare x -s en -t de,el --train large --train small {ALL_FOR_TRAINING}")

    def greek_tokens(temperature):
        nmt(f"bpe --vocab-size 450 subwords.language_temperature={temperature}")
        line = nmt("binarize").stderr.partition("train.el.lines: 15 lines, ")[2]
        return int(line.split()[0].replace(",", ""))

    assert greek_tokens(5) < 0.8 * greek_tokens(1)


def test_named_validation_sets_are_kept_out_of_training(nmt):
    write_three(nmt.root / "raw", train=30, valid=3, test=3)
    write_rows(nmt.root / "law", ROWS[:4])
    nmt(f"prepare x -s en -t de,fr {FILES} --valid law=law")
    assert stored_pairs(nmt, "valid-law") == pairs_in(ROWS[:4], "en-de", "en-fr")
    assert stored_pairs(nmt) == pairs_in(ROWS[4:], "en-de", "en-fr")


@pytest.mark.slow
def test_multi30k_has_four_languages(nmt, public_data):
    nmt(f"prepare multi30k --mirror {public_data / 'multi30k'}")
    train, test = (stored_pairs(nmt, split, "multi30k") for split in ("train", "test"))
    assert {d: len(pairs) for d, pairs in test.items()} == dict.fromkeys(train, 1000)
    assert list(train) == ["en-de", "en-fr", "en-cs"] and min(map(len, train.values())) > 28_990
    assert not sentences(train) & sentences(test)


@pytest.mark.parametrize(
    "given",
    [
        "--train 'raw/train.{pair}' --test 'raw/test.{pair}'",
        " ".join(f"--{s} raw/{s}.{p}" for s in ("train", "test") for p in ("en-de", "fr-en")),
    ],
)
def test_files_of_each_pair_make_one_set(nmt, given):
    for pair, own in (("en-de", ROWS[:15]), ("fr-en", ROWS[15:])):
        write_rows(nmt.root / f"raw/train.{pair}", own[2:], pair.split("-"))
        write_rows(nmt.root / f"raw/test.{pair}", own[:2], pair.split("-"))
    nmt(f"prepare x -s en -t de,fr {given}")
    assert stored_pairs(nmt) == pairs_in(ROWS[2:15], "en-de") | pairs_in(ROWS[17:], "en-fr")
    assert stored_pairs(nmt, "test") == pairs_in(ROWS[:2], "en-de") | pairs_in(ROWS[15:17], "en-fr")


def test_an_input_of_nothing_but_duplicates_is_no_fault(nmt):
    write_rows(nmt.root / "a", ROWS)
    write_rows(nmt.root / "again", ROWS, ("en", "de"))
    errors = nmt("prepare x -s en -t de,fr --train a --train again").stderr
    assert stored_pairs(nmt) == pairs_in(ROWS, "en-de", "en-fr")
    assert errors.count(" only.") == 1 and "again gives train pairs for en-de only" in errors


def test_a_variety_does_not_take_the_text_of_another_language_of_the_corpus(nmt):
    units = [row | ({"fr-CA": f"{row['fr']}!"} if n < 5 else {}) for n, row in enumerate(ROWS)]
    write_files(nmt.root, {"a.tmx": tmx(units).replace("-XX", "")})
    nmt("prepare x -s en -t fr,fr-CA --train a.tmx")
    assert [len(pairs) for pairs in stored_pairs(nmt).values()] == [30, 5]


def test_overlap_that_is_allowed_to_stay_is_counted(nmt):
    write_rows(nmt.root / "a", ROWS)
    write_rows(nmt.root / "b", ROWS[:2])
    errors = nmt("prepare x -s en -t de,fr --train a --test b cleaning.drop_overlap=false").stderr
    assert all(f"{pair}: Training keeps 2 pairs" in errors for pair in ("en-de", "en-fr"))


def test_a_name_that_was_a_join_is_cleaned_again_when_it_gets_files(nmt):
    write_rows(nmt.root / "a", rows(count=60))
    for code in ("de", "fr"):
        nmt(f"prepare {code} -s en -t {code} --train a")
    nmt("prepare x --join de --join fr")
    errors = nmt("prepare x -s en -t de --train a --train a").stderr
    assert "54 train, 3 valid, 3 test" in errors
