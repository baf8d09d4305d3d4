import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.mining import align, disturbed, read_corpus, read_ntrex, read_textberg, strict_f1
from nmt.formats.extra_columns import DOUBTFUL
from nmt.mining.alignment import align_sentences
from nmt.mining.pairing import pair_documents
from nmt.mining.sides import Document
from tests.helpers import ROOT, demo_lines

ENGLISH, GERMAN = demo_lines("train.en"), demo_lines("train.de")


def in_ideographs(lines):
    """Write each word as two characters, with no spaces, so that nothing is shared with English."""
    numbers = {}
    words = [[numbers.setdefault(w, len(numbers)) for w in line.split()] for line in lines]
    return ["".join(chr(0x4E00 + n) + chr(0x6000 + n % 50) for n in each) for each in words]


def spans(alignment):
    return [(list(link.source), list(link.target)) for link in alignment.pairs]


def aligned(sources, targets, **options):
    return align_sentences([(Document(sources), Document(targets))], **options)[0]


@pytest.mark.parametrize("script", [list, in_ideographs])
@pytest.mark.parametrize("lacking", [range(0), range(250), range(200, 450), range(400, 650)])
def test_merges_drops_and_a_missing_chapter(script, lacking):
    cases = [disturbed(ENGLISH[:650], script(GERMAN[:650]), lacking=lacking)]
    assert strict_f1(align(cases), cases, counts_unpaired=False) > 0.93


def test_a_text_that_repeats_itself_stays_in_step():
    cases = [disturbed(ENGLISH[:150] * 4, GERMAN[:150] * 4)]
    assert strict_f1(align(cases), cases) > 0.95


def test_three_sentences():
    english = ["We left Zermatt at 4.", "It snowed.", "Nobody reached the summit before noon."]
    german = ["Wir verliessen Zermatt um 4, und es schneite.", "Niemand kam vor Mittag zum Gipfel."]
    assert spans(aligned(english, german)) == [([0, 1], [0]), ([2], [1])]
    assert spans(aligned(ENGLISH[:3], GERMAN[:3])) == [([n], [n]) for n in range(3)]


@pytest.mark.parametrize("size", [30, 300])
def test_unrelated_documents_give_no_pairs_even_among_related_ones(size):
    related = Document(ENGLISH[1000:1200]), Document(GERMAN[1000:1200])
    unrelated = Document(ENGLISH[:size]), Document(GERMAN[size : 2 * size])
    empty = Document(ENGLISH[:3]), Document([])
    good, bad, blank = align_sentences([related, unrelated, empty])
    assert good.problem is None and len(good.pairs) == 200
    assert "no text" in blank.problem and len(blank.links) == 3
    for alignment in (bad, *align_sentences([unrelated])):
        assert alignment.problem and not alignment.pairs and len(alignment.links) == 2 * size


def test_short_documents_learn_from_each_other():
    targets = in_ideographs(GERMAN[:600])
    cases = [disturbed(ENGLISH[n : n + 12], targets[n : n + 12], 0.1, n) for n in range(0, 600, 12)]
    alone = [align([case])[0] for case in cases[:15]]
    assert strict_f1(align(cases)[:15], cases[:15]) > strict_f1(alone, cases[:15]) + 0.15


def test_wrong_links_score_lower():
    cases = [disturbed(ENGLISH[:100], GERMAN[:100], 0.08, seed) for seed in range(8)]
    found = [(link, case.gold) for case in cases for link in align([case])[0].pairs]
    links = [link for link, _ in found]
    is_right = np.array([(tuple(k.source), tuple(k.target)) in gold for k, gold in found])
    is_doubtful = np.array([link.score < DOUBTFUL for link in links])
    assert is_doubtful[~is_right].mean() > 0.3 and is_doubtful[is_right].mean() < 0.03


ALIKE = [f"{letter * 9} {letter * 4}x {letter * 3}y." for letter in "abdefghlmnop"]
ALIKE_IN_GREEK = [
    line.translate(str.maketrans("abdefghlmnopxy", "αβδεφγηλμνοπξυ")) for line in ALIKE
]


@pytest.mark.parametrize("missing", [2, 8])
def test_a_dictionary_decides_where_lengths_cannot(missing):
    dictionary = [
        (a.split()[n], b.split()[n])
        for a, b in zip(ALIKE, ALIKE_IN_GREEK, strict=True)
        for n in (0, 1)
    ]
    kept = [n for n in range(len(ALIKE)) if n != missing]
    alignment = aligned(ALIKE, [ALIKE_IN_GREEK[n] for n in kept], dictionary=dictionary)
    assert spans(alignment) == [([n], [place]) for place, n in enumerate(kept)]


@pytest.mark.parametrize("start", [1, 2])
def test_paragraphs_decide_where_a_short_sentence_belongs(start):
    tail = slice(10, 40)
    english = ["The big dog buys a table.", "Oh well.", "The old man sees a house.", *ENGLISH[tail]]
    german = [
        "Der große Hund kauft einen Tisch.",
        "Der alte Mann sieht dort ein Haus.",
        *GERMAN[tail],
    ]
    pair = Document(english, {0, start, 3, 9, 20}), Document(german, {0, 1, 2, 8, 19})
    expected = [([0], [0]), ([1, 2], [1])] if start == 1 else [([0, 1], [0]), ([2], [1])]
    assert spans(align_sentences([pair])[0])[:2] == expected


@settings(max_examples=25)
@given(*[st.lists(st.text(max_size=8) | st.sampled_from(ENGLISH[:3]), max_size=7)] * 2)
def test_any_text_has_each_sentence_in_one_link(sources, targets):
    links = aligned(sources, targets).links
    assert [n for link in links for n in link.source] == list(range(len(sources)))
    assert [n for link in links for n in link.target] == list(range(len(targets)))
    assert all(0 <= link.score <= 1 for link in links)


def knowing_encoder(calls):
    """This encoder knows the demo's pairs. A run's vector is the sum of its sentences' vectors."""
    vectors = np.random.default_rng(0).normal(size=(80, 128)).astype(np.float32)

    def encode(texts, side):
        calls.extend(texts)
        lines = (ENGLISH, GERMAN)[side][:80]
        sums = np.array([[line in text for line in lines] for text in texts], np.float32) @ vectors
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return encode


def test_an_encoder_helps_and_is_given_few_runs():
    cases, calls = [disturbed(ENGLISH[:40], GERMAN[:40], 0.15)], []
    assert (
        strict_f1(align(cases, knowing_encoder(calls)), cases) == 1 > strict_f1(align(cases), cases)
    )
    assert len(calls) < 2 * sum(len(document.sentences) for document in cases[0][:2])
    assert not aligned(ENGLISH[:4], GERMAN[4:8], encoder=knowing_encoder([])).pairs


def test_an_encoder_that_knows_nothing_does_no_harm():
    def noise(texts, side):
        vectors = np.random.default_rng(side).normal(size=(len(texts), 64)).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    cases = [disturbed(ENGLISH[:200], GERMAN[:200])]
    assert strict_f1(align(cases, noise), cases) >= strict_f1(align(cases), cases) - 0.02


@pytest.mark.parametrize("script", [list, in_ideographs])
def test_documents_are_paired_and_those_without_a_partner_are_left_out(script):
    targets = script(GERMAN[:960])
    cases = [disturbed(ENGLISH[n : n + 40], targets[n : n + 40], seed=n) for n in range(0, 960, 40)]
    order = np.random.default_rng(0).permutation(np.arange(3, 24)).tolist()
    sources = [*(case.source for case in cases[:21]), Document([])]
    pairs = pair_documents(sources, [cases[n].target for n in order])
    assert [pair[:2] for pair in pairs] == [(n, order.index(n)) for n in range(3, 21)]
    assert pair_documents(sources, []) == pair_documents(sources[:3], [cases[22].target]) == []


def test_an_encoder_pairs_documents_that_are_too_short_otherwise():
    sources, targets = (
        [Document(side[n : n + 3]) for n in range(0, 60, 3)] for side in (ENGLISH, GERMAN)
    )
    pairs = pair_documents(sources, targets[::-1], encoder=knowing_encoder([]))
    assert [pair[:2] for pair in pairs] == [(n, 19 - n) for n in range(20)]


def test_no_model_needs_no_torch():
    code = "import sys, nmt.mining.pairing, nmt.lexicon.misalignment; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"False"


def test_textberg(public_data):
    cases = [read_textberg(public_data, f"test{n}") for n in range(7)]
    assert strict_f1(align(cases), cases) > 0.8
    crossed = [(a.source, b.target) for a in cases for b in cases if a is not b]
    assert not any(aligned(a.sentences, b.sentences).pairs for a, b in crossed)


@pytest.mark.slow
def test_every_script_of_ntrex(public_data):
    for language, (english, other) in read_ntrex(public_data).items():
        cases = [disturbed(english, other)]
        assert strict_f1(align(cases), cases) > 0.85, language
        assert not aligned(english[:75], other[75:]).pairs, language


@pytest.mark.slow
def test_a_japanese_book_that_lacks_a_chapter(public_data):
    cases = [disturbed(*read_corpus(public_data, "KFTT", 5000), lacking=range(2000, 3000))]
    assert strict_f1(align(cases), cases) > 0.95
