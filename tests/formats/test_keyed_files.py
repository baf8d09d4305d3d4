"""Aligned files are joined by their keys, but not by numbers that merely start sentences."""

import hashlib
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.formats.aligned import AlignedFiles
from nmt.formats.reader import TextFile
from nmt.progress import Silent
from tests.corpus.common import DEMO, pairs_of
from tests.helpers import write_lines

PAIRS = list(dict.fromkeys(DEMO))[:60]
PREPARE = "prepare x -s en -t de --train b holdout.valid=0 holdout.test=0"
KEYS = {
    "verse and tab": lambda n: f"BK {n // 20 + 1}:{n % 20 + 1}\t",
    "verse and space": lambda n: f"1 Kings {n // 20 + 1}:{n % 20 + 1} ",
    "no book": lambda n: f"{n // 20 + 1}:{n % 20 + 1} ",
    "brackets": lambda n: f"[{n // 20 + 1}:{n % 20 + 1}] ",
    "padded": lambda n: f"{n // 20 + 1:03}:{n % 20 + 1:03} ",
    "dots": lambda n: f"GEN.1.{n + 1} ",
    "columns": lambda n: f"Song of Songs\t1\t{n + 1}\t",
    "bars": lambda n: f"2|{n + 1}|",
    "eight digits": lambda n: f"{40001001 + n} ",
    "number and tab": lambda n: f"{n * 37 % 101}\t",
    "number and space": lambda n: f"{n + 1} ",
    "anew in each chapter": lambda n: f"{n % 20 + 1}\t",
    "utterance": lambda n: f"talk_{n * 37 % 101} ",
    "lettered": lambda n: f"s{n + 1} ",
    "name": lambda n: f"menu.{'abcdefgh'[n // 8]}.{'abcdefgh'[n % 8]}\t",
    "no-break space": lambda n: f"1\xa0Kings\xa01:{n + 1}\t",
    "hash": lambda n: f"{hashlib.sha1(bytes([n])).hexdigest()}\t",
}


def write_side(path, side, key, without=(), pairs=PAIRS):
    write_lines(path, [key(n) + pair[side] for n, pair in enumerate(pairs) if n not in without])


def write_both(nmt, key, source_lacks=(), target_lacks=(), prefix="b", pairs=PAIRS):
    write_side(nmt.root / f"{prefix}.en", 0, key, source_lacks, pairs)
    write_side(nmt.root / f"{prefix}.de", 1, key, target_lacks, pairs)


def all_but(*missing):
    return [pair for n, pair in enumerate(PAIRS) if n not in missing]


def listed(nmt):
    lines = (nmt.root / "data/x/dropped.jsonl").read_text("utf-8").splitlines()
    return list(map(json.loads, lines))


def read(folder):
    files = TextFile(folder / "b.en"), TextFile(folder / "b.de")
    return [
        pair
        for block in AlignedFiles(files, ("en", "de")).blocks(Silent())
        for row, pair in enumerate(zip(block.sources, block.targets, strict=True))
        if row not in block.skipped
    ]


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_pairs_are_joined_by_key(nmt, key):
    write_both(nmt, key, source_lacks=[45], target_lacks=[1])
    assert read(nmt.root) == all_but(1, 45)
    write_both(nmt, key)
    assert read(nmt.root) == PAIRS


def test_what_one_side_lacks_is_counted_and_listed(nmt):
    write_both(nmt, KEYS["verse and tab"], source_lacks=[3], target_lacks=[1], pairs=PAIRS[:4])
    notes = nmt(PREPARE).stderr
    assert pairs_of(nmt) == [PAIRS[0], PAIRS[2]]
    assert "b.en: BK 1:2." in notes and "b.de: BK 1:4." in notes and "Dropped 2 training" in notes
    assert [(e["file"][-4:], e["line"], e["source"], e["target"]) for e in listed(nmt)] == [
        ("b.en", 2, f"BK 1:2 {PAIRS[1][0]}", ""),
        ("b.de", 3, "", f"BK 1:4 {PAIRS[3][1]}"),
    ]


@given(*[st.sets(st.integers(0, 59), max_size=25)] * 2, st.integers(0, 99))
def test_any_gaps_in_any_order(tmp_path_factory, source_lacks, target_lacks, seed):
    folder, key = tmp_path_factory.mktemp("keyed"), KEYS["verse and tab"]
    write_side(folder / "b.en", 0, key, source_lacks)
    lines = [key(n) + pair[1] for n, pair in enumerate(PAIRS) if n not in target_lacks]
    random.Random(seed).shuffle(lines)
    write_lines(folder / "b.de", lines)
    assert read(folder) == all_but(*source_lacks, *target_lacks)


def test_titles_blank_lines_empty_verses_and_translated_books(nmt):
    def key(*books):
        return lambda n: f"{books[n // 30]} 1:{n % 30 + 1}\t"

    write_side(nmt.root / "b.en", 0, key("Genesis", "Exodus"), [30])
    lines = [key("1. Mose", "2. Mose")(n) + pair[1] * (n != 7) for n, pair in enumerate(PAIRS)]
    write_lines(nmt.root / "b.de", ["Die Bibel", "", *lines, "", "# Gemeinfrei"])
    nmt(PREPARE)
    assert pairs_of(nmt) == all_but(7, 30)
    assert [entry["line"] for entry in listed(nmt)] == [8, 1, 33, 64]


def test_validation_and_test_files_and_two_tables(nmt):
    key = KEYS["verse and tab"]
    write_side(nmt.root / "raw/b.en.tsv", 0, key, [2], PAIRS[:20])
    write_side(nmt.root / "raw/b.de.tsv", 1, key, [], PAIRS[:20])
    write_both(nmt, key, [0], [], "v", PAIRS[20:25])
    write_both(nmt, key, [], [1], "t", PAIRS[25:30])
    notes = nmt("prepare x -s en -t de --train raw --valid v --test t.en --test t.de").stderr
    assert pairs_of(nmt) == [*PAIRS[:2], *PAIRS[3:20]]
    assert pairs_of(nmt, "valid") == PAIRS[21:25]
    assert pairs_of(nmt, "test") == [PAIRS[25], *PAIRS[27:30]]
    assert "Skipped 1 valid pair" in notes and "Skipped 1 test pair" in notes
    assert "holds one language" in nmt.fails("prepare y -s en -t de --train v.en")


def test_a_multi_way_corpus_joins_each_pair_of_languages(nmt):
    key, french = KEYS["verse and tab"], [(s, f"Voici: {t[::-1]}") for s, t in PAIRS]
    for prefix, part in (("b", slice(0, 20)), ("t", slice(20, 25))):
        write_both(nmt, key, [], [1], prefix, PAIRS[part])
        write_side(nmt.root / f"{prefix}.fr", 1, key, [3], french[part])
    nmt("prepare x -s en -t de,fr --train b --test t")
    assert pairs_of(nmt, "test", ("en-de.en", "de")) == [PAIRS[20], *PAIRS[22:25]]
    assert pairs_of(nmt, "test", ("en-fr.en", "fr")) == [*french[20:23], french[24]]
    assert [(e["languages"], e["split"], e["source"][:6]) for e in listed(nmt)] == [
        ("en-de", "test", "BK 1:2"),
        ("en-de", "train", "BK 1:2"),
        ("en-fr", "test", "BK 1:4"),
        ("en-fr", "train", "BK 1:4"),
    ]


@pytest.mark.parametrize(
    "start",
    [
        lambda n: f"{1950 + n} ",
        lambda n: f"{1950 + n}: ",
        lambda n: f"{n + 1}. ",
        lambda n: f"{n + 1}.\t",
        lambda n: f"{n + 1}) ",
        lambda n: f"({n + 1}) ",
        lambda n: f"1.{n + 1} ",
        lambda n: f"1.2.{n + 1} ",
        lambda n: f"{n + 1} times: ",
        lambda n: f"{n + 1},000 ",
        lambda n: f"Article {n + 1} ",
        lambda n: f"10:{n:02} ",
        lambda n: f"{8 + n // 4}:{n % 4 * 15 + 10} ",
        lambda n: f"2024-03-{n % 28 + 1:02} ",
        lambda n: f"A5-{n * 7:04}/2000 ",
        lambda n: "COVID-19 ",
        lambda n: "1" * 5000 + " ",
        lambda n: ("ANNA\t", "TOM\t")[n % 2],
        lambda n: f"BK 1:{n + 1}\t" * (n < 30),
    ],
)
@pytest.mark.parametrize("size", [3, 60])
def test_text_that_starts_with_numbers_stays_as_it_is(nmt, start, size):
    pairs = [(start(n) + source, start(n) + target) for n, (source, target) in enumerate(PAIRS)]
    pairs = pairs[-size:] if start(0).startswith("BK") else pairs[:size]
    write_both(nmt, lambda _: "", pairs=pairs)
    assert read(nmt.root) == pairs


def test_an_identifier_may_be_the_subject_of_its_sentence(nmt):
    pairs = [(f"sku_{n} is sold out.", f"sku_{n} ist ausverkauft.") for n in range(20)]
    write_both(nmt, lambda _: "", pairs=pairs)
    assert read(nmt.root) == pairs


@pytest.mark.parametrize(
    "keys", [("[{}] ", "[{}] "), ("1{:02} ", "1{:02} "), ("Gen 1:{} ", "1Mo 1,{} ")]
)
def test_more_ways_to_count_the_lines(nmt, keys):
    write_side(nmt.root / "b.en", 0, lambda n: keys[0].format(n + 1), [45])
    write_side(nmt.root / "b.de", 1, lambda n: keys[1].format(n + 1), [1])
    assert read(nmt.root) == all_but(1, 45)


def test_keys_at_the_start_of_a_long_file_do_not_cost_it_the_rest(nmt):
    pairs = [(f"{n}\t" * (n < 300) + s, f"{n}\t" * (n < 300) + t) for n, (s, t) in enumerate(DEMO)]
    write_both(nmt, lambda _: "", pairs=pairs)
    assert read(nmt.root) == pairs


def test_keys_that_cannot_be_joined_are_refused(nmt):
    write_side(nmt.root / "b.en", 0, lambda n: f"BK 1:{n + 1 - (n == 9)}\t")
    write_side(nmt.root / "b.de", 1, lambda n: f"BK 1:{n + 1}\t")
    assert "b.en, lines 9 and 10: both start with the key 'BK 1:9'" in nmt.fails(PREPARE)
    write_side(nmt.root / "b.en", 0, lambda n: f"{n + 5000}\t")
    assert "do not match, such as '5000' and 'BK 1:1'" in nmt.fails(PREPARE)
    write_side(nmt.root / "b.en", 0, lambda n: "")
    assert "b.de start with keys, but many of" in nmt.fails(PREPARE)


def test_a_named_corpus_is_read_as_published(nmt):
    write_both(nmt, KEYS["number and space"], prefix="mirror/b")
    downloads = {
        path.name: {"checksum": hashlib.sha256(path.read_bytes()).hexdigest(), "urls": []}
        for path in (nmt.root / "mirror").iterdir()
    }
    corpus = {"source_lang": "en", "target_lang": "de", "train": ["b"], "downloads": downloads}
    preset = {"corpus": corpus, "holdout": {"valid": 0, "test": 0}}
    write_lines(nmt.root / "conf/corpus/x.yaml", [json.dumps(preset)])
    nmt("prepare x --config-dir conf --mirror mirror")
    assert pairs_of(nmt) == [(f"{n} {s}", f"{n} {t}") for n, (s, t) in enumerate(PAIRS, 1)]


def test_a_header_is_no_pair(nmt):
    for side, name in enumerate(("t/en.tsv", "t/de.tsv")):
        write_lines(nmt.root / name, ["id\ttext", *(f"{n}\t{PAIRS[n][side]}" for n in range(5))])
    write_both(nmt, lambda _: "", pairs=PAIRS[5:])
    nmt("prepare x -s en -t de --train b --test t")
    assert pairs_of(nmt, "test") == PAIRS[:5]


@pytest.mark.parametrize(
    ("ending", "write"),
    [
        ("csv", lambda texts: [f'{key},"{text}"' for key, text in texts.items()]),
        ("json", lambda texts: [json.dumps(texts, indent=1)]),
        ("jsonl", lambda texts: [json.dumps({"id": key, "text": texts[key]}) for key in texts]),
    ],
)
def test_keys_in_other_formats_do_not_become_text(nmt, ending, write):
    for side, language in enumerate(("en", "de")):
        texts = {f"BK 1:{n + 1}": pair[side] for n, pair in enumerate(PAIRS)}
        write_lines(nmt.root / f"raw/{language}.{ending}", write(texts))
    assert "a tab after each key" in nmt.fails("prepare x -s en -t de --train raw")
    sides = f"--train-source raw/en.{ending} --train-target raw/de.{ending}"
    assert f"raw/en.{ending}" in nmt.fails(f"prepare x -s en -t de {sides}")
