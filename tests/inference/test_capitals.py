"""Text in capitals is translated in normal case, and written in capitals."""

import dataclasses

import pytest

import nmt
from nmt.formats.segments import Segments
from nmt.inference.alignment import SentencePair
from nmt.inference.capitals import Capitals, in_capitals
from nmt.inference.quality_flags import flags_of
from nmt.inference.segments import Translation
from nmt.model.languages import ChosenLanguages
from nmt.search.beams import Hypothesis
from nmt.text.words import word_spans
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from tests.helpers import demo_lines

SENTENCES = demo_lines("test.en")[:12]
WORDS = "the door is in I A a us it open please close send to and ılık iyi Berlin Straße don't"
WORDS += " The Please Send Ilık It Open Us NATO OK US EU"


@pytest.fixture(scope="module")
def translator(trained_original):
    return nmt.Translator.load(trained_original / "runs/mine/best")


def capitals_for(words, **table):
    """Make `Capitals` for a vocabulary that has these words whole, and spells others by letters."""

    class Tokenizer(ImportedTokenizer):
        def encode(self, lines):
            return [
                [
                    self._ids.get(piece, self.unk_id)
                    for word in self.tokenised(line).split()
                    for piece in ([word] if word in self._ids else word)
                ]
                for line in lines
            ]

    letters = sorted(set(words + words.upper()))
    pieces = ["<pad>", "<unk>", "</s>", ">>deu<<", *words.split(), *letters]
    tokenizer = Tokenizer(
        PieceTable(pieces, "words", 0, 1, 2, 2, language_tags=True, **table), None
    )
    return Capitals(None, Vocabulary(tokenizer, tokenizer))


def given_to_the_model(text, capitals, language="en"):
    recased = capitals.recased(text, ChosenLanguages(language))
    return recased.text if recased else text


def test_capitals_get_the_translation_of_normal_text(translator):
    normal = translator.alternatives(SENTENCES, alignments=True)
    shouted = translator.alternatives([each.upper() for each in SENTENCES], alignments=True)
    assert shouted == [[dataclasses.replace(each, text=each.text.upper())] for (each,) in normal]


def test_a_test_set_keeps_its_case(translator):
    sources = []

    def searcher(_, requests, *__):
        sources.extend(each.source for each in requests)
        return [[Hypothesis(translator.vocabulary.target.encode(["ja"])[0], 0.0, False, [])]]

    listening = dataclasses.replace(translator, searcher=searcher)
    assert listening.translate(Segments(["THE DOG RUNS."])) == ["ja"]
    assert sources == translator.vocabulary.source.encode(["THE DOG RUNS."])


def test_prefixes_and_terms_hold(translator):
    source, (normal,) = SENTENCES[0].upper(), translator.translate(SENTENCES[:1])
    start, term = " ".join(normal.split()[:3]), SENTENCES[0].split()[1].lower()
    assert translator.translate([source], prefixes=[start.upper()]) == [normal.upper()]
    assert translator.translate([source], prefixes=[start]) == [
        start + normal[len(start) :].upper()
    ]
    for target, expected in (("Zug", "ZUG"), ("eBuch", "eBuch")):
        ((found,),) = translator.alternatives([source], glossary={term: target})
        assert expected in found.text and not found.warnings


def test_capitals_within_a_sentence_go_to_the_words_that_translate_them(translator):
    assert translator.translate(["The dog sees the ball."]) == ["Der Hund sieht den Ball."]
    assert translator.translate(["The dog SEES THE BALL."]) == ["Der Hund SIEHT DEN BALL."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PLEASE CLOSE THE DOOR. I DON'T.", "Please close the door. I don't."),
        ("THE NATO DOOR IS IN BERLIN", "The NATO door is in Berlin"),
        ("OPEN", "Open"),
        ("SEND X1 TO %(name)s IN www.a.org/A", "Send X1 to %(name)s in www.a.org/A"),
        (">>deu<< OPEN THE DOOR", ">>deu<< Open the door"),
        ("<bt> OPEN THE DOOR", "<bt> Open the door"),
        ("It is PLEASE CLOSE to us", "It is please close to us"),
        ("PLEASE: close the door", "Please: close the door"),
        ("Send PLEASE to us", "Send PLEASE to us"),
        ("THE US IS OPEN TO US", "The US is open to us"),
        *((each, each) for each in ("NATO", "OK", "OK.", "US", "EU-US", "It is NATO, EU and US")),
    ],
)
def test_what_the_model_gets(text, expected):
    assert given_to_the_model(text, capitals_for(WORDS)) == expected


def test_turkish_and_german_letters():
    capitals = capitals_for(WORDS)
    assert given_to_the_model("ILIK İYİ ILIK", capitals, "tur_Latn") == "Ilık iyi ılık"
    assert given_to_the_model("THE STRASSE, STRAßE", capitals, "de") == "The Straße, Straße"


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("die Straße", "de", "DIE STRASSE"),
        ("ılık iyi", "tr", "ILIK İYİ"),
        ("Καλημέρα ή όχι", "el", "ΚΑΛΗΜΕΡΑ Ή ΟΧΙ"),
        ("请关门", "zh", "请关门"),
        ("დახურეთ კარი", "ka", "დახურეთ კარი"),
    ],
)
def test_each_language_has_its_own_capitals(text, language, expected):
    assert in_capitals(text, language) == expected


def test_placeholders_and_names_keep_their_case():
    capitals, languages = capitals_for(WORDS), ChosenLanguages("en", "de")
    source = capitals.recased("PLEASE SEND THE iPhone TO %(name)s", languages)
    found = Translation("Sende das iPhone an %(name)s <unk>ber", 0, [], [])
    assert capitals.restored(found, source, languages, "", []).text == (
        "SENDE DAS iPhone AN %(name)s <unk>BER"
    )


def test_a_model_that_was_trained_on_capitals_gets_them():
    glosses = capitals_for(f"{WORDS} {WORDS.upper()}")
    assert glosses.recased("PLEASE CLOSE THE DOOR.", ChosenLanguages()) is None


def test_a_model_that_lower_cases_its_input_still_writes_capitals():
    capitals = capitals_for(WORDS.lower(), lowercase=True)
    assert capitals.recased("OPEN", ChosenLanguages()).stretches == []


def test_a_pair_is_aligned_in_normal_case_and_its_words_stay_in_place():
    texts = "OPEN THE DOOR", "THE STRASSE IS OPEN"
    pair = SentencePair(texts[0], word_spans(texts[0]), texts[1], word_spans(texts[1]))
    assert capitals_for(WORDS).for_alignment(pair, ChosenLanguages("en", "de")) == pair._replace(
        source="Open the door", target="The Strasse is open"
    )


def test_a_character_that_the_model_cannot_read_is_flagged(translator):
    tokenizer = capitals_for(WORDS).vocabulary.source
    reader = dataclasses.replace(
        translator,
        vocabulary=Vocabulary(tokenizer, tokenizer),
        searcher=lambda _, requests, *__: [[Hypothesis([4], 0.0, False, [])] for _ in requests],
    )
    with pytest.warns(UserWarning, match="Line 2: the model cannot read a character"):
        found = reader.alternatives([">>deu<< the door", ">>deu<< the 門"])
    assert [flags_of("the door", each) for (each,) in found] == [[], ["unknown"]]


def test_fairseqs_format_gives_the_model_the_capitals(trained):
    line, options = SENTENCES[0].upper(), "generate -i - --beam 1 search.max_len_b=20"
    assert trained(options, line).stdout.isupper()
    lines = trained(f"{options} --format fairseq", line).stdout.splitlines()
    (found,) = (each.split("\t")[-1] for each in lines if each.startswith("D-"))
    assert found != found.upper()


def test_capitals_match_a_term_in_any_case(translator):
    (found,) = translator.translate(["THE DOG SEES THE BALL."], glossary={"The Ball": "Zug"})
    assert "ZUG" in found


def test_a_word_that_is_banned_in_capitals_stays_out_of_a_line_in_capitals(translator):
    lines = [SENTENCES[0], SENTENCES[0].upper(), SENTENCES[0]]
    usual = translator.translate(lines)
    word = usual[1].split()[1]
    found = translator.translate(lines, banned_words=[word])
    assert word.isupper()
    assert word not in found[1].split()
    assert found[::2] == usual[::2]
