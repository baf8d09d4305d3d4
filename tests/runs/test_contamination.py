"""Held-out text is never trained on, however it comes into a run."""

import json
import re
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.data.flow import Flow
from nmt.runs import contamination
from nmt.text.overlap import Fingerprints, SentenceSet, pair_hashes, sentence_hashes
from tests.corpus.common import dropped, pairs_of, prepare, write_pairs
from tests.helpers import MICRO, ROOT, Cli, edit_record, write_lines

ANIMALS = {"dog": "Hund", "bird": "Vogel", "fish": "Fisch", "bear": "Bär", "wolf": "Wolf"}
PAIRS = [
    (f"A {english} sees {count} hats.", f"Ein {german} sieht {count} Hüte.")
    for count in range(2, 32)
    for english, german in ANIMALS.items()
]
TRAIN, VALID, TEST, OTHERS = PAIRS[:100], PAIRS[100:110], PAIRS[110:120], PAIRS[120:]
SHORT = f"{MICRO} train.max_epochs=1 search.max_len_b=1"
SETS = "--valid valid --test test"
NOTHING_HELD_OUT = "holdout.valid=0 holdout.test=0"


@pytest.fixture
def trained_pairs(monkeypatch):
    """Collect the text of every pair that reaches an update."""
    found, update = set(), Flow.update

    def recording(self, *arguments):
        batch = update(self, *arguments)
        for row in range(len(batch)):
            texts = (
                t.decode(side[row]) for side, t in zip(batch.sides, self.vocabulary, strict=True)
            )
            found.add(tuple(re.sub(r"^(>>\w+<<)?\s*", "", text) for text in texts))
        return batch

    monkeypatch.setattr(Flow, "update", recording)
    return found


@pytest.fixture
def x(nmt):
    write_pairs(nmt.root / "valid", VALID)
    write_pairs(nmt.root / "test", TEST)
    prepare(nmt, TRAIN, SETS)
    return nmt


def add_corpus(nmt, name, pairs, options=""):
    write_pairs(nmt.root / name, pairs)
    return nmt(f"prepare {name} -s en -t de --train {name} {NOTHING_HELD_OUT} {options}")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("A dog runs.", "a dog runs"),
        ("It's a well-known dog.", "it &apos;s a well @-@ known  dog ."),
        ("It's here", "It´s „here“ …"),
        ("A dog runs.", "<bt> >>de<< A <b>dog</b>\u00a0runs.<br/>"),
        ("A dog runs.", "[BT] __de__ A dog runs."),
        ("Die Straße", "DIE STRASSE"),
        ("İyi ışık", "iyi IŞIK"),
        ("Le café", unicodedata.normalize("NFD", "le café")),
        ("今天下雨。", "今天 下雨"),
        ("ＡＢＣ１", "abc 1"),
        ("* * *", "***"),
    ],
)
def test_these_are_the_same_sentence(first, second):
    assert len(set(sentence_hashes([first, second], ["[BT]"]))) == 1


def test_these_are_different_sentences():
    lines = [
        "schon",
        "schön",
        "Room 1",
        "Room 2",
        "कल",
        "काल",
        "...",
        "?",
        "<x>",
        "a < b > c",
        "a c",
    ]
    assert len(set(sentence_hashes(lines))) == len(lines)


def test_a_blank_side_leaks_nothing():
    held_out = SentenceSet([pair_hashes(["A dog."], [""])])
    found = held_out.touches(pair_hashes(["A cat.", " ", "Hund"], [" ", "Katze", "a dog"]))
    assert found.tolist() == [False, False, True]


@given(st.lists(st.text(st.sampled_from("ab<>&#10; \n\u0301é。_"), max_size=8), max_size=6))
def test_a_lines_hash_does_not_depend_on_its_neighbours(lines):
    assert sentence_hashes(lines).tolist() == [sentence_hashes([line])[0] for line in lines]


def test_prepare_drops_near_copies_on_either_side(x):
    near = [(source.lower(), "Anders.") for source, _ in TEST[:2]]
    near += [("Other.", target.rstrip(".")) for _, target in VALID[:2]]
    prepare(x, TRAIN + near, SETS)
    assert pairs_of(x) == TRAIN
    assert dropped(x) == [("overlap", line) for line in range(101, 105)]


def test_what_nmt_holds_out_has_no_twin_in_training(nmt):
    twins = [(f"Well, {source}", target.upper()) for source, target in PAIRS]
    prepare(nmt, PAIRS + twins)
    held_out = pairs_of(nmt, "valid") + pairs_of(nmt, "test")
    in_training = {target.casefold() for _, target in pairs_of(nmt)}
    assert len(held_out) == 30 and not {target.casefold() for _, target in held_out} & in_training
    assert {reason for reason, _ in dropped(nmt)} == {"held_out"}
    assert len(pairs_of(nmt)) + len(held_out) + len(dropped(nmt)) == 300


def test_a_growing_corpus_holds_out_nothing_that_an_earlier_model_has_seen(nmt):
    prepare(nmt, TRAIN)
    before = {target for _, target in pairs_of(nmt)}
    prepare(nmt, PAIRS + [(f"Well, {source}", target) for source, target in TRAIN])
    held_out = pairs_of(nmt, "valid") + pairs_of(nmt, "test")
    assert len(held_out) > 20 and not before & {target for _, target in held_out}


@pytest.mark.parametrize("block", [7, 1 << 16])
def test_a_mix_loses_its_held_out_pairs(x, trained_pairs, monkeypatch, block):
    monkeypatch.setattr(contamination, "_BLOCK", block)
    add_corpus(x, "extra", OTHERS[:10] + VALID + TEST + OTHERS[10:20])
    backwards = [(f"So {number}", target) for number, (_, target) in enumerate(TEST + OTHERS[20:])]
    add_corpus(x, "bt", backwards, "--source-tag <bt>")
    errors = x(f"train --corpus x --run a {SHORT} train.mix={{extra:1,bt:1}}").stderr
    assert "Leaving out 20 pairs of extra" in errors and "Leaving out 10 pairs of bt" in errors
    assert f"subwords from {2 * len(TRAIN + OTHERS) + len(TEST)} lines" in errors
    assert "tokens (train.max_length" not in errors
    assert {target for _, target in trained_pairs} == {target for _, target in TRAIN + OTHERS}
    assert "trained" not in x("score --run a").stdout
    (x.run("a") / "sentences.bin").write_bytes(b"damaged!" * 9)
    assert "trained" not in x("score --run a").stdout


@pytest.mark.parametrize(
    ("first", "second", "overlaps"),
    [
        ("A dog sees a hat.", "It rains. A dog sees a hat! We go.", True),
        ("Mr. Li sees a hat", '"It rains." Mr. Li sees a hat.', True),
        ("一个男人在街上骑自行车。", "下雨了。一个男人在街上骑自行车。", True),
        ("It rains.", "It rains. A dog sees a hat.", False),
        ("A dog sees a hat.", "A dog sees a hat on the street.", False),
        ("We go. Read more on our site.", "It rains. Read more on our site.", False),
    ],
)
def test_a_line_overlaps_with_each_of_its_sentences(first, second, overlaps):
    for ours, theirs in ((first, second), (second, first)):
        wanted = Fingerprints.of(["Other.", ours]).matching().hashes
        assert bool(set(wanted) & set(Fingerprints.of([theirs]).hashes)) == overlaps


@pytest.mark.parametrize("block", [7, 1 << 16])
def test_a_held_out_sentence_within_a_paragraph_is_left_out(nmt, trained_pairs, monkeypatch, block):
    def paragraphs(first, second):
        return [(f"{a} {b}", f"{c} {d}") for (a, c), (b, d) in zip(first, second, strict=True)]

    monkeypatch.setattr(contamination, "_BLOCK", block)
    write_pairs(nmt.root / "valid", paragraphs(VALID[:5], VALID[5:]))
    write_pairs(nmt.root / "test", TEST)
    clean = paragraphs(OTHERS[:10], OTHERS[10:20]) + TRAIN
    prepare(nmt, clean[:5] + paragraphs(TRAIN[:4], TEST[:4]) + VALID[:3] + clean[5:], SETS)
    assert "Leaving out 7 pairs of x" in nmt(f"train --corpus x --run a {SHORT}").stderr
    assert trained_pairs == set(clean)
    assert "trained" not in nmt("score --run a").stdout
    write_pairs(nmt.root / "later", OTHERS[:2] + paragraphs(TRAIN[:1], OTHERS[20:21]) + OTHERS[21:])
    prepare(nmt, clean, f"{SETS} --test later=later")
    assert "(trained_on 3)" in nmt("score --run a --split later").stdout


def test_a_mix_that_is_held_out_altogether_adds_nothing(x, trained_pairs):
    add_corpus(x, "bt", [(f"So {source}", target) for source, target in TEST])
    assert "10 pairs of bt" in x(f"train --corpus x {SHORT} train.mix={{bt:3}}").stderr
    assert trained_pairs == set(TRAIN)


def test_a_continued_run_leaves_out_the_same_pairs(x, trained_pairs):
    add_corpus(x, "extra", TEST + OTHERS)
    x(f"train --corpus x --run a {SHORT} train.mix={{extra:1}}")
    prepare(x, TRAIN, "--valid valid --test valid")
    trained_pairs.clear()
    x("train --run a train.max_epochs=2")
    assert trained_pairs == set(TRAIN + OTHERS)
    (x.run("a") / "left-out-1.bin").unlink()
    assert "left-out-1.bin is damaged" in x.fails("train --run a train.max_epochs=3")


def test_a_multilingual_mix_loses_them_in_every_direction(x, trained_pairs):
    for name, pairs in {"x": TRAIN, "valid": VALID, "test": TEST, "more": TEST + OTHERS}.items():
        write_pairs(x.root / name, pairs)
        write_lines(x.root / f"{name}.fr", [f"Voici {source}" for source, _ in pairs])
    x(f"prepare three -s en -t de,fr --both-ways --train x {SETS}")
    x(f"prepare more -s de -t en,fr --both-ways --train more {NOTHING_HELD_OUT}")
    options = "train.mix={more:1} train.direction_temperature=1"
    assert "40 pairs of more" in x(f"train --corpus three {SHORT} {options}").stderr
    german = {text for pair in trained_pairs for text in pair if text.startswith("Ein")}
    assert german == {target for _, target in TRAIN + OTHERS}


def test_a_published_corpus_keeps_its_pairs_and_counts_them_but_its_mix_does_not(x, trained_pairs):
    errors = prepare(x, TRAIN + TEST[:3], f"{SETS} cleaning.drop_overlap=false")
    assert "Training keeps 3 pairs" in errors
    assert "Training keeps 3 pairs" in (x.root / "data/x/report.txt").read_text()
    add_corpus(x, "extra", TEST + OTHERS)
    errors = x(f"train --corpus x --run a {SHORT} train.mix={{extra:1}}").stderr
    assert "Training keeps 3 pairs" in errors
    assert trained_pairs == set(TRAIN + TEST[:3] + OTHERS)
    assert "(trained_on 3)" in x("score --run a").stdout


def test_a_corpus_of_an_earlier_release_is_checked_when_a_run_begins(tmp_path, trained_pairs):
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "w"))
    folder = cli.root / "data/old"
    leaked = [(folder / f"train.{code}").read_text().splitlines()[0] for code in ("en", "de")]
    write_lines(folder / "test.en", ["Something else."])
    write_lines(folder / "test.de", [leaked[1].upper()])
    edit_record(
        folder / "corpus.json",
        splits=json.loads((folder / "corpus.json").read_text())["splits"] | {"test": 1},
    )
    assert "of old: a side is in" in cli(f"train --corpus old --run new {SHORT}").stderr
    assert trained_pairs and tuple(leaked) not in trained_pairs


def test_score_knows_a_sentence_as_training_does(x):
    x(f"train --corpus x --run a {SHORT}")
    later = [("Unseen.", TRAIN[0][1].lower()), (TRAIN[1][0].rstrip("."), "Neu."), *OTHERS[:3]]
    write_pairs(x.root / "later", later)
    prepare(x, TRAIN, f"{SETS} --test later=later")
    assert "(trained_on 2)" in x("score --run a --split later").stdout


def test_runs_on_other_text_under_one_name_are_not_averaged_as_seeds(x):
    for seed in (1, 2, 3, 4):
        if seed == 3:
            prepare(x, TRAIN + OTHERS, SETS)
        x(f"train --corpus x --run seed{seed} seed={seed} {SHORT}")
    groups = json.loads(x("runs --json").stdout)["groups"]
    assert [sorted(group["runs"]) for group in groups] == [["seed1", "seed2"], ["seed3", "seed4"]]


def test_runs_are_listed_when_only_some_have_a_mix(x):
    add_corpus(x, "extra", OTHERS)
    x(f"train --corpus x --run plain {SHORT}")
    x(f"train --corpus x --run mixed {SHORT} train.mix={{extra:1}}")
    assert "train.mix" in x("runs").stdout


def test_a_mix_that_goes_the_other_way_is_refused(x):
    write_pairs(x.root / "back", OTHERS)
    x("prepare back -s de -t en --train back")
    assert "translate backwards" in x.fails(f"train --corpus x {SHORT} train.mix={{back:1}}")
