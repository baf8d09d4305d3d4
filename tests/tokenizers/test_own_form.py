"""Text that looks the same to a reader reaches the model in the form that it was trained on."""

import pytest

from nmt import Translator
from nmt.config.sections.subwords import SubwordConfig
from nmt.tokenizers.subwords import learn_subwords
from tests.helpers import demo_lines

NBSP, NARROW = "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}"
SPACES = [NBSP, NARROW, "\u2009", "\u2003", "\u3000", "\t", "  ", f" {NBSP}", "\t\t"]
INVISIBLE = ["\xad", "\u200b", "\u200c", "\u200d", "\u200e", "\u2060", "\ufeff", "\u202a"]
TEXT = demo_lines("train.de")[:400]


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def learn(request):
    return lambda lines: learn_subwords(lines, SubwordConfig(450, request.param))


def test_spaces_and_invisible_characters_that_the_model_never_saw_are_put_right(learn):
    tokenizer = learn(TEXT)
    for space in SPACES:
        assert tokenizer.in_own_form(f"Der{space}Hund,{space}5{space}!") == "Der Hund, 5 !"
    for each in INVISIBLE:
        assert tokenizer.in_own_form(f"{each}Der Hu{each}nd {each} läuft.") == "Der Hund läuft."


def test_french_keeps_its_no_break_spaces_only_where_it_has_them(learn):
    tokenizer = learn([*TEXT, *(f"«{NBSP}{line[:-1]}{NBSP}»{NBSP}!" for line in TEXT[:100])])
    right = f"Der Hund, der «{NBSP}10{NBSP}000{NBSP}» sieht{NBSP}!"
    assert tokenizer.in_own_form(right) == right
    for space in (NBSP, NARROW):
        assert tokenizer.in_own_form(space.join(right.split())) == right


def test_a_stray_character_in_the_training_text_does_not_count_as_learned(learn):
    tokenizer = learn([*TEXT, *[f"Der{NBSP}Hu\xadnd\u200b läuft."] * 5])
    assert {NBSP, "\xad", "\u200b"} <= set(tokenizer.pieces(range(tokenizer.size)))
    assert tokenizer.in_own_form(f"Die{NBSP}Kat\xadze\u200b läuft.") == "Die Katze läuft."


def test_a_model_whose_words_were_all_spaced_so_keeps_that_space(learn):
    lines = [line.replace(" ", NBSP) for line in TEXT]
    assert learn(lines).in_own_form(lines[0]) == lines[0]


@pytest.mark.parametrize("line", ["می\u200cروم", "ខ្ញុំ\u200bទៅ", "犬が\u3000走る", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ"])
def test_a_script_that_spells_with_such_a_character_keeps_it(learn, line):
    assert learn([*TEXT, *[line] * 20]).in_own_form(line) == line


def test_joiners_stay_in_emoji_and_in_scripts_that_are_spelt_in_bytes(learn):
    line = "👩🏽\u200d🚀 می\u200cروم"
    assert learn(TEXT).in_own_form(line) == line


def test_the_translation_and_its_score_are_those_of_the_plain_line(trained):
    ours = Translator.load(trained.run("mine") / "best")
    plain = demo_lines("test.en")[0]
    lines = [plain, plain.replace("e", "e\xad"), *(plain.replace(" ", each) for each in SPACES)]
    expected, *others = (best for (best,) in ours.alternatives(lines, beam=1))
    for other in others:
        assert other.text == expected.text
        assert other.score == pytest.approx(expected.score, abs=1e-4)
