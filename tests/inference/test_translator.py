import pytest
from hypothesis import given
from hypothesis import strategies as st

import nmt
from nmt.inference import chunk_translator as translator_module
from nmt.inference.segments import LineCutter
from nmt.model.folder import ModelFolder
from nmt.search.beams import Hypothesis
from nmt.search.cpu_state import CpuState
from tests.helpers import demo_lines

SENTENCES = demo_lines("test.en")[:40]


@pytest.fixture(scope="module")
def translator(trained_original):
    return nmt.Translator.load(trained_original / "runs/mine/best")


@pytest.fixture(scope="module")
def tokenizer(trained_original):
    return ModelFolder(trained_original / "runs/mine/best").vocabulary.source


@pytest.mark.parametrize("beam", [1, 4])
def test_a_translation_does_not_depend_on_its_batch(translator, beam):
    alone = [translator.translate([sentence], beam=beam)[0] for sentence in SENTENCES]
    assert len(set(alone)) == len(alone)
    assert translator.translate(SENTENCES, beam=beam) == alone
    assert translator.translate(SENTENCES[::-1], beam=beam, batch_size=7) == alone[::-1]


def test_blank_lines_stay_blank(translator):
    (alone,) = translator.translate(SENTENCES[:1])
    assert translator.translate(["", SENTENCES[0], " \t\u00a0"]) == ["", alone, ""]
    assert translator.translate([]) == []


def test_a_long_line_is_translated_in_parts(translator):
    sentences = [f"The {noun} sees the ball." for noun in ("dog", "cat", "horse", "woman")]
    with pytest.warns(UserWarning, match="Line 2: over 9 tokens"):
        lines = ["", " ".join(sentences)]
        _, joined = translator.translate(lines, max_input_tokens=9, split_sentences=False)
    assert joined == " ".join(translator.translate(sentences))


@given(st.text("ab .,犬", max_size=300), st.integers(6, 30))
def test_parts_fit_and_lose_no_character(tokenizer, line, limit):
    parts = [each.ids for each in LineCutter(tokenizer, "en", limit, []).split_to_fit(line)]
    assert all(0 < len(part) <= limit for part in parts)
    assert "".join(map(tokenizer.decode, parts)).replace(" ", "") == line.replace(" ", "")


def test_no_output_holds_a_line_break(translator, tokenizer, monkeypatch):
    spelt = Hypothesis(tokenizer.encode(["a\u2028b\x85c"])[0], 0.0, False, [])
    monkeypatch.setattr(translator_module, "search", lambda *_: [[spelt]])
    assert translator.translate(["x"]) == ["a b c"]


def test_lines_that_reach_the_limit_are_reported(translator):
    with pytest.warns(UserWarning, match="Lines 1, 2: the output reached its length limit"):
        translator.translate(SENTENCES[:2], max_len_a=0, max_len_b=2)


def test_a_batch_that_does_not_fit_in_memory_is_halved(translator, monkeypatch):
    expected, step, rows = translator.translate(SENTENCES), CpuState.take_steps, []

    def cramped(state, beams, *others):
        rows.append(beams.sums.size)
        if rows[-1] > 24:
            raise MemoryError
        return step(state, beams, *others)

    monkeypatch.setattr(CpuState, "take_steps", cramped)
    assert translator.translate(SENTENCES) == expected and max(rows) > 24


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [
        ("A dog.", {}, "list of sentences"),
        (["a", None], {}, "Sentence 2"),
        (["\udc80"], {}, "Sentence 1"),
        (["a"], {"beam": 0}, "beam should be greater than or equal to 1"),
        (["a"], {"beams": 2}, "Did you mean beam"),
    ],
)
def test_mistakes_get_a_remedy(translator, sentences, options, message):
    with pytest.raises(nmt.NmtError, match=message):
        translator.translate(sentences, **options)
