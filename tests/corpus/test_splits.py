"""These tests cover held-out splits, named test sets, reversal, and defaults by size."""

import json

import pytest
import yaml

from tests.corpus.common import DEMO, pairs_of, prepare, write_pairs
from tests.helpers import MICRO, edit_record, write_lines

SHORT = f"{MICRO} train.max_steps=2 search.max_len_b=2"


def splits(nmt):
    return [pairs_of(nmt, split) for split in ("train", "valid", "test")]


def test_held_out_sources_are_seeded_and_unseen_and_nothing_is_lost(nmt):
    pairs = [(f"Source {n // 2}.", f"Ziel {n}.") for n in range(400)]
    prepare(nmt, pairs)
    first = splits(nmt)
    assert list(map(len, first)) == [360, 20, 20]
    assert sorted(pair for split in first for pair in split) == sorted(pairs)
    assert sum(len({source for source, _ in split}) for split in first) == 200
    prepare(nmt, pairs[::-1])
    assert list(map(set, splits(nmt))) == list(map(set, first))
    prepare(nmt, pairs, "holdout.seed=2 holdout.test=50")
    assert len(splits(nmt)[2]) == 50 and set(splits(nmt)[1]) != set(first[1])
    assert "leaves none to train on" in nmt.fails("prepare x holdout.test=400")


def test_named_test_sets_are_translated_and_scored(nmt):
    write_pairs(nmt.root / "a=b", DEMO[100:103])
    write_lines(nmt.root / "legal.v2.tsv", map("\t".join, DEMO[103:105]))
    prepare(nmt, DEMO[:100], "--test news=a=b --test legal.v2.tsv --valid a=b.en --valid a=b.de")
    nmt("prepare x --test a=b")
    sizes = json.loads((nmt.root / "data/x/corpus.json").read_text())["splits"]
    assert sizes == {"train": sizes["train"], "valid": 3, "test": 3, "news": 3, "legal": 2}
    nmt(f"train {SHORT}")
    assert nmt("generate --split legal").stdout.count("\n") == 2
    assert "legal.de" in nmt("score").stderr
    assert "cannot name a test set" in nmt.fails("prepare x --test train=a=b")


def test_the_reverse_direction_has_the_same_held_out_pairs(nmt):
    prepare(nmt, DEMO[:100])
    nmt(f"train --reverse {SHORT}")
    model = json.loads((nmt.run("x-reversed-transformer_tiny") / "last/config.json").read_text())
    assert (model["model"]["source_lang"], model["model"]["target_lang"]) == ("de", "en")
    for name in ("valid.en", "test.de"):
        forward, backward = (nmt.root / "data" / corpus / name for corpus in ("x", "x-reversed"))
        assert forward.read_bytes() == backward.read_bytes()
    assert "Nothing to do" in nmt("train --reverse").stderr
    write_pairs(nmt.root / "x", DEMO[:200])
    assert "data/x-reversed: 180 train" in nmt("prepare --reverse").stderr


@pytest.mark.parametrize(
    ("pairs", "given", "picked"),
    [
        (500, "", ("transformer_tiny", 1000, 0.3, 40)),
        (300_000, "", ("transformer_small", 16000, 0.1, 10)),
        (5_000_000, "model.dropout=0.2", ("transformer_base", 32000, 0.2, 5)),
        (500, "model=transformer_base recipe=paper", ("transformer_base", 1000, 0.1, None)),
        (500, "presets.by_size=false", ("transformer_tiny", 8000, 0.1, 10)),
    ],
)
def test_defaults_follow_the_size(nmt, pairs, given, picked):
    prepare(nmt, DEMO[:5])
    edit_record(nmt.root / "data/x/corpus.json", splits={"train": pairs})
    config = yaml.safe_load(nmt(f"train --print-config {given}").stdout)
    keys = ["presets.model", "subwords.vocab_size", "model.dropout", "train.max_epochs"]
    assert tuple(config[key.split(".")[0]][key.split(".")[1]] for key in keys) == picked


def test_a_small_chinese_corpus_gets_room_for_its_characters_and_its_tokeniser(nmt):
    chinese = ("".join(chr(0x4E00 + 12 * n + k) for k in range(12)) for n in range(100))
    write_lines(
        nmt.root / "x.tsv", (f"{en}\t{zh}" for (en, _), zh in zip(DEMO, chinese, strict=False))
    )
    nmt("prepare x -s en -t zh-CN --train x.tsv")
    assert "training pairs: model=transformer_tiny" in nmt(f"train {SHORT}").stderr
    assert "tok:zh" in nmt("score").stdout


def test_a_tag_marks_every_source(nmt):
    write_pairs(nmt.root / "held", DEMO[:1])
    prepare(nmt, DEMO[:3], "--source-tag <bt> --valid held")
    assert pairs_of(nmt) == [(f"<bt> {source}", target) for source, target in DEMO[1:3]]
    assert pairs_of(nmt, "valid") == [(f"<bt> {DEMO[0][0]}", DEMO[0][1])]
    assert "source tag" in nmt.fails("prepare x --reverse")
