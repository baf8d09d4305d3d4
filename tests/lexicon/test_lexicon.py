"""Stems, lengths and the lexicon, each against a plain reference or a known answer."""

import collections
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt.lexicon import learning
from nmt.lexicon.learning import Guesses, learn_lexicon
from nmt.lexicon.lengths import LengthModel, UsualLengths
from nmt.lexicon.rows import Rows
from nmt.lexicon.stems import MOST_STEMS, Vocabulary, stems_of


def lists_of(rows):
    return [each.tolist() for each in np.split(rows.values, rows.offsets[1:-1])]


def stems(text):
    return stems_of([text]).hashes.values.tolist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Expedition", "expéditions"),
        ("Kongress", "congrès"),
        ("e\N{COMBINING ACUTE ACCENT}te\N{COMBINING ACUTE ACCENT}", "ÉTÉ"),
        ("8,848", "8.848"),
        ("1957?", "١٩٥٧؟"),
        ("12.", "１２。"),
        ("«no»", "“no”"),
        ("Berg\N{SOFT HYPHEN}werk", "Bergwerk"),
        ("l'eau", "l’ eau"),
    ],
)
def test_these_have_the_same_stems(first, second):
    assert stems(first) == stems(second) != []


@pytest.mark.parametrize(
    ("word", "sentence"),
    [
        ("京都", "私は京都に住む"),
        ("1957", "彼は1957年に"),
        ("서울", "나는 서울에서"),
        ("Rome", "在Rome住"),
    ],
)
def test_a_word_is_found_without_spaces_around_it(word, sentence):
    assert set() < set(stems(word)) < set(stems(sentence))
    assert not set(stems(word)) & set(stems("大阪 1958 부산 Roma"))


@settings(max_examples=40)
@given(st.lists(st.text(st.characters(), max_size=12) | st.sampled_from(["1", ",", "\u0301"])))
def test_a_sentence_gives_the_same_alone_as_among_others(sentences):
    together = stems_of(sentences)
    assert len(together.hashes) == len(sentences)
    for sentence, own, length in zip(
        sentences, lists_of(together.hashes), together.lengths, strict=False
    ):
        assert own == stems(sentence) and length == stems_of([sentence]).lengths[0]


def test_a_very_long_sentence_has_a_bounded_number_of_stems():
    result = stems_of(["word " * 5000, "next"])
    assert result.hashes.sizes.tolist() == [MOST_STEMS, 1] and result.lengths[0] == 20_000


def test_the_length_densities_sum_to_one_and_are_fitted():
    random, steps = np.random.default_rng(0), np.arange(-3, 3, 0.001)
    middle = np.full_like(steps, 4.5)
    densities = LengthModel(0.2).log_density(middle - steps / 2, middle + steps / 2)
    assert np.exp(densities).sum() * 0.001 == pytest.approx(1, abs=0.01)
    sources = random.normal(math.log(100), 0.1, 5000)
    densities = UsualLengths(sources).log_density(np.arange(0, 12, 0.001))
    assert np.exp(densities).sum() * 0.001 == pytest.approx(1, abs=0.01)
    fitted = LengthModel(0.0).fitted(sources, sources + 0.05 + 0.1 * random.standard_t(4, 5000))
    assert fitted == pytest.approx((0.05, 0.1), abs=0.01)


@pytest.fixture
def ciphered():
    """Word n is translated as word n + 50. The last pairs, in fold 1, alone have words 40 to 49."""
    random = np.random.default_rng(0)
    sentences = [random.choice(40, 6, replace=False) for _ in range(300)]
    sentences += [random.choice(50, 6, replace=False) for _ in range(100)]
    sources = Rows.grouped(np.arange(400).repeat(6), np.concatenate(sentences), 400)
    folds = np.append(np.arange(300) % 2, np.ones(100, int))
    return (sources, Rows(sources.values + 50, sources.offsets)), folds


def learned(sides, folds):
    none = Guesses(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    return learn_lexicon(sides, folds, 2, [none, none], 100)


@pytest.mark.parametrize("links_at_once", [100, 1_000_000])
def test_each_fold_learns_the_translations_of_the_others(ciphered, monkeypatch, links_at_once):
    monkeypatch.setattr(learning, "_LINKS_AT_ONCE", links_at_once)
    for table, shift in zip(learned(*ciphered), (0, 50), strict=True):
        likely = lists_of(table.words.where(table.probabilities > 0.3))
        for word in range(50):
            assert likely[word + shift] == [word + 50 - shift]
            assert likely[100 + word + shift] == [word + 50 - shift] * (word < 40)
        assert table.unexplained.min() > 0


def test_the_evidence_is_that_of_the_plain_formula(ciphered):
    (sources, targets), folds = ciphered
    table = learned(*ciphered).of_sources
    frequencies = np.random.default_rng(1).uniform(0.01, 0.1, 100)
    entries = collections.defaultdict(dict)
    for row, word, p in zip(
        table.words.owners(), table.words.values, table.probabilities, strict=True
    ):
        entries[row][word] = p
    others, expected = targets.take(np.arange(400) // 2 * 2), []
    for own, other, fold in zip(lists_of(sources), lists_of(others), folds, strict=True):
        rows = [entries[100 * fold + word] for word in own]
        found = [sum(row.get(w, 0) / frequencies[w] for w in other) / len(other) for row in rows]
        expected.append(
            sum(math.log(1 - sum(row.values()) + f) for row, f in zip(rows, found, strict=True))
        )
    assert table.evidence(sources, folds, others, frequencies) == pytest.approx(expected)


def test_a_dictionary_may_give_several_senses_and_words_that_the_text_lacks():
    texts = [stems_of(["bank"]), stems_of(["Ufer", "Kasse"])]
    vocabulary = Vocabulary(texts)
    sides = [vocabulary.words(text) for text in texts]
    dictionary = [("bank", "Ufer"), ("Bank", "Kasse"), ("bank", "Damm"), ("", "Ufer")]
    guesses, _ = Guesses.both_ways(vocabulary, sides, dictionary)
    is_own = (guesses.words == sides[0].values[0]) & (guesses.probabilities > 0)
    assert set(guesses.translations[is_own]) == set(sides[1].values)
    assert guesses.probabilities[is_own].sum() <= 1
