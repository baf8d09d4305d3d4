"""`alignments=True` links each word of a translation to the word that it translates."""

import pytest

from nmt import Translator
from nmt.inference.alignment import word_links
from nmt.tokenizers.language_tokens import LeadingIds


@pytest.fixture(scope="module")
def translator(trained_original):
    return Translator.load(trained_original / "runs/mine/best")


def test_words_are_linked_to_their_translations(translator):
    line = "The dog sees the ball."
    ((found,),) = translator.alternatives([line], alignments=True)
    links = {found.text.split()[target]: line.split()[source] for source, target in found.alignment}
    assert (links["Hund"], links["sieht"], links["Ball."]) == ("dog", "sees", "ball.")


def test_spaces_separate_words_and_an_empty_text_has_no_links(translator):
    texts = [("The dog sleeps.", ""), ("", "Der Hund"), ("dog", "Der  Hund, 犬が")]
    sides = zip(translator.vocabulary, zip(*texts, strict=True), strict=True)
    ids = tuple(tokenizer.encode(list(lines)) for tokenizer, lines in sides)
    found = word_links(translator.models[0], translator.vocabulary, LeadingIds(), texts, ids)
    assert found == [[], [], [(0, 0), (0, 1), (0, 2)]]
