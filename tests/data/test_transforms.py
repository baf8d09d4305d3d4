import dataclasses
import re

import numpy as np
import pytest

import nmt
from nmt.config.sections.subwords import SubwordConfig
from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.data.capital_pieces import with_capitals
from nmt.data.pairs import Pairs
from nmt.data.pipeline import Pipeline
from nmt.data.shards import Shard
from nmt.data.token_files import Sentences
from nmt.text.directions import Direction
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds
from nmt.tokenizers.subwords import learn_subwords
from tests.helpers import EOS, UNK, demo_lines

DEMO = list(zip(demo_lines("train.en")[:400], demo_lines("train.de"), strict=False))
LINES = [line for pair in DEMO for line in pair]
TOKENIZER = learn_subwords(LINES, SubwordConfig(500, tags=["<bt>"]))
SHARD = Shard("own", None, [Direction("en", "de")], [LeadingIds()])


def transformed(texts, settings, step=1, reversed_steps=0, tokenizer=TOKENIZER, **shard):
    sides = (Sentences.from_lists(tokenizer.encode(side), EOS) for side in zip(*texts, strict=True))
    config, shards = build(Config, {"train": settings}), [dataclasses.replace(SHARD, **shard)]
    pipeline = Pipeline(shards, Vocabulary(tokenizer, tokenizer), config, reversed_steps, {})
    return pipeline(Pairs.of(*sides), step)


def as_text(pairs, tokenizer=TOKENIZER):
    return [tuple(tokenizer.decode(side[n]) for side in pairs.sides) for n in range(len(pairs))]


def always(name, **settings):
    return {"transforms": [name], "parts": {name: {"rate": 1} | settings}}


@pytest.mark.parametrize(
    ("name", "pair", "expected"),
    [
        ("upper_case", ("<bt> Go, {name}!", "Grüß {name}!"), ("<bt> GO, {name}!", "GRÜSS {name}!")),
        ("upper_case", ("京都のNHK。", "NHK in Kyoto."), None),
        ("title_case", ("it's my iPhone, %s", "mein"), ("It's My iPhone, %s", "mein")),
        ("drop_final_stop", ("<bt> Go.", "行け。"), ("<bt> Go", "行け")),
        ("drop_final_stop", ("Well...", "Na ja."), None),
        ("drop_final_stop", ("Go.", "Geh!"), None),
        ("typos", ("Settings", "Einstellungen"), None),
        ("typos", ("In Kyoto", "In Kyoto"), None),
        ("typos", ("我们在北京 学习中文", "We study Chinese."), None),
    ],
)
def test_a_transform_writes_what_it_should(name, pair, expected):
    assert as_text(transformed([pair], always(name))) == [expected or pair]


def test_capitals_follow_each_sides_language_also_in_a_reversed_pair():
    turkish = {"directions": [Direction("en", "tr")], "reversed_steps": 1}
    found = as_text(transformed([("it is", "iyi")] * 20, always("upper_case"), **turkish))
    assert set(found) == {("IT IS", "İYİ"), ("İYİ", "IT IS")}


def test_a_rate_picks_that_share_of_the_pairs_and_other_ones_at_each_step():
    def picked(step):
        found = as_text(transformed(DEMO, always("upper_case", rate=0.25), step))
        assert all(
            new in (old, tuple(map(str.upper, old))) for old, new in zip(DEMO, found, strict=True)
        )
        return [new != old for old, new in zip(DEMO, found, strict=True)]

    assert picked(1) == picked(1) != picked(2)
    assert sum(picked(1)) == pytest.approx(100, abs=26)


def test_a_typo_changes_one_word_of_the_source_slightly():
    kinds = set()
    for old, new in zip(DEMO, as_text(transformed(DEMO, always("typos"))), strict=True):
        changed = [(a, b) for a, b in zip(old[0].split(), new[0].split(), strict=True) if a != b]
        assert new[1] == old[1] and len(changed) <= 1
        kinds |= {(len(b) - len(a), sorted(a) == sorted(b)) for a, b in changed}
    assert kinds == {(0, True), (0, False), (1, False), (-1, False)}


def test_word_dropout_thins_out_the_source_but_never_empties_it():
    found = as_text(transformed(DEMO, always("word_dropout", words=0.2)))
    before, after = (sum(len(source.split()) for source, _ in each) for each in (DEMO, found))
    assert after / before == pytest.approx(0.8, abs=0.03)
    assert [target for _, target in found] == [target for _, target in DEMO]
    assert as_text(transformed(DEMO, always("word_dropout", words=1))) == DEMO


def test_joined_pairs_stay_aligned_and_lose_no_text():
    pairs = transformed([(f"<bt> {s}", t) for s, t in DEMO[:5]], always("join_sentences"))
    (a, b), (c, d), (e, f), (g, h), (i, j) = DEMO[:5]
    joined = [(f"<bt> {a} {c}", f"{b} {d}"), (f"<bt> {e} {g}", f"{f} {h}"), (f"<bt> {i}", j)]
    assert as_text(pairs) == joined and pairs.origins["number"].tolist() == [0, 2, 4]


@pytest.mark.parametrize("name", ["upper_case", "join_sentences"])
def test_a_pair_that_would_get_too_long_stays_as_it_is(name):
    limit = 2 + max(map(len, TOKENIZER.encode(LINES)))
    settings = always(name) | {"max_length": limit, "subword_sampling": 0.5}
    pairs = transformed(DEMO, settings, leading=[LeadingIds((2,))])
    assert max(lengths.max() for lengths in pairs.lengths) == limit
    assert all(pairs.source[row][0] == 2 for row in range(len(pairs)))
    found = as_text(pairs)
    assert 0 < len(set(found) & set(DEMO)) < len(set(found))
    assert len(" ".join(source for source, _ in found)) == len(" ".join(s for s, _ in DEMO))


def test_spans_are_masked_in_text_of_one_language_only():
    texts = [(f"<bt> {line}", line) for line in (" ".join(LINES[n : n + 9]) for n in range(150))]
    assert as_text(transformed(texts, {"transforms": ["span_mask"]})) == texts
    plain, masked = (transformed(texts, {}, is_monolingual=each) for each in (False, True))
    assert masked.target.ids.tolist() == plain.target.ids.tolist()
    kept = np.count_nonzero(masked.source.ids != UNK)
    assert kept / len(plain.source.ids) == pytest.approx(0.65, abs=0.03)
    for row in range(len(texts)):
        old, new = ("".join(chr(0x1000 + n) for n in p.source[row]) for p in (plain, masked))
        assert re.fullmatch(new.replace(chr(0x1000 + UNK), ".+"), old)
        assert 2 * chr(0x1000 + UNK) not in new and "<bt>" in TOKENIZER.pieces(masked.source[row])


def test_a_plug_in_gets_each_pair_with_its_settings_and_a_fault_is_named():
    @nmt.register("transform", "mark")
    def mark(source, target, random, ending: str = "!"):
        return (source + ending, target) if ending else source[99]

    nmt.register("transform", "forgetful")(lambda source, target, random: None)
    settings = {"transforms": ["mark", "upper_case"], "parts": {"upper_case": {"rate": 1}}}
    settings["parts"]["mark"] = {"ending": " x"}
    assert as_text(transformed([("<bt> a", "b")], settings)) == [("<bt> A X", "B")]
    with pytest.raises(nmt.NmtError, match=r"the transform mark: IndexError.*line \d+"):
        transformed([("a", "b")], {"transforms": ["mark"], "parts": {"mark": {"ending": ""}}})
    with pytest.raises(nmt.NmtError, match="forgetful returned None"):
        transformed([("a", "b")], {"transforms": ["forgetful"]})


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_sampled_subwords_spell_the_same_text(algorithm):
    tokenizer = learn_subwords(LINES, SubwordConfig(400, algorithm, tags=["<bt>"]))
    texts = [*DEMO[:30], ("<bt> a ☃  b▁ <s>", ""), ("", "<0x41>")]
    first, second = (
        transformed(texts, {"subword_sampling": 0.2}, step, tokenizer=tokenizer) for step in (1, 2)
    )
    assert as_text(first, tokenizer) == as_text(second, tokenizer) == texts
    assert first.source.ids.tolist() != second.source.ids.tolist()


def test_bpe_dropout_agrees_with_sentencepiece_and_with_the_plain_algorithm():
    texts = [*DEMO, ("<bt> ☃ aaaa", "☃")]
    rare = transformed(texts, {"subword_sampling": 1e-12})
    assert [rare.source[n] for n in range(len(rare))] == TOKENIZER.encode([s for s, _ in texts])
    drawn = transformed(4 * DEMO, {"subword_sampling": 0.2}).target
    plain = TOKENIZER.resegment(TOKENIZER.encode([target for _, target in 4 * DEMO]), 0.2, seed=1)
    ours, theirs = (
        np.bincount(s.ids, minlength=500) for s in (drawn, Sentences.from_lists(plain, EOS))
    )
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.015)
    assert (np.abs(ours - theirs) <= 5 * np.sqrt(ours + theirs)).all()


def test_a_share_of_a_vocabularys_lines_is_in_capitals_but_no_tag():
    assert with_capitals(["<my.tag> a"] * 4, 0.5, ["<my.tag>"]) == ["<my.tag> a", "<my.tag> A"] * 2
