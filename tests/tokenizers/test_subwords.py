import subprocess
import sys
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nmt.config.sections.subwords import SubwordConfig
from nmt.data.token_files import Sentences
from nmt.tokenizers.subwords import learn_subwords
from tests.helpers import ROOT, demo_lines

AWKWARD = ["▁", " ", "\t", "\0", "<s>", "<unk>", "<0x41>", "<2de>", "Hund", "\U000f0000", "\ufeff"]
TEXT = st.lists(st.text(st.characters(codec="utf-8")) | st.sampled_from(AWKWARD)).map("".join)


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def tokenizer(request):
    config = SubwordConfig(vocab_size=400, algorithm=request.param, tags=["<2de>", "<bt>"])
    return learn_subwords(demo_lines("train.de")[:500], config)


@given(TEXT)
@example("10⁶ m² … a\u200cb  ﬁ e\u0301 ")
def test_any_text_round_trips(tokenizer, text):
    for (ids,) in (
        tokenizer.encode([text]),
        tokenizer.resegment(tokenizer.encode([text]), 0.3, seed=1),
    ):
        assert tokenizer.decode(ids) == text
        assert not {tokenizer.pad_id, tokenizer.unk_id, tokenizer.start_id, tokenizer.eos_id} & set(
            ids
        )


def test_a_tag_is_one_piece(tokenizer):
    (ids,) = tokenizer.encode(["<2de> Der Hund<bt>"])
    assert {"<2de>", "<bt>"} <= {tokenizer.decode([piece]) for piece in ids}


def test_sampling_follows_its_seed(tokenizer):
    lines = demo_lines("test.de")
    first, other, again = (
        tokenizer.resegment(tokenizer.encode(lines), 0.2, seed) for seed in (1, 2, 1)
    )
    assert first == again != other
    assert first != tokenizer.encode(lines)


def test_line_breaks_are_banned_and_letters_are_not(tokenizer):
    (letters,), (breaks,) = tokenizer.encode(["Der Hund ☃"]), tokenizer.encode(["\n\r\x0b\x0c"])
    assert set(breaks[1:]) <= set(tokenizer.banned_ids)
    assert not set(letters) & set(tokenizer.banned_ids)


def test_without_dropout_our_merges_are_sentencepieces():
    tokenizer = learn_subwords(demo_lines("train.de")[:500], SubwordConfig(400, tags=["<bt>"]))
    plain = tokenizer.encode([f"<bt> {line} ☃" for line in demo_lines("test.de")])
    assert tokenizer.resegment(plain, 0.0, seed=1) == plain


def test_sampling_is_the_same_in_another_process(tokenizer, tmp_path):
    (tmp_path / "model").write_bytes(tokenizer.files()["sentencepiece.model"])
    plain = tokenizer.encode(demo_lines("test.de")[:20])
    code = (
        "from nmt.tokenizers.subwords import SentencePieceTokenizer\n"
        f"tokenizer = SentencePieceTokenizer(open({str(tmp_path / 'model')!r}, 'rb').read())\n"
        f"print(tokenizer.resegment({plain}, 0.2, 5))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert output.strip() == str(tokenizer.resegment(plain, 0.2, 5)) != str(plain)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_input_takes_the_form_of_accents_that_the_vocabulary_has(form):
    text = [unicodedata.normalize(form, line) for line in demo_lines("train.de")[:300]]
    tokenizer = learn_subwords(text, SubwordConfig(vocab_size=400))
    assert tokenizer.in_own_form("gru\u0308n grün") == unicodedata.normalize(form, "grün grün")


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def tagged_tokenizer(request):
    text = [*demo_lines("train.de")[:300], *["two  spaces   and more "] * 50]
    return learn_subwords(text, SubwordConfig(400, request.param, ["<bt>"]))


WORDS = st.sampled_from(
    ["Der", "Hund", "weil", " ", " ", "  ", "\t", "▁", "犬", "<bt>", "</s>", ".", "\r"]
)


@given(st.lists(st.lists(WORDS, max_size=9).map("".join), min_size=1, max_size=5))
def test_encoding_word_by_word_equals_encoding_whole_lines(tagged_tokenizer, lines):
    for ids, ends in tagged_tokenizer.encode_blocks([lines, lines]):
        block = Sentences(ids, [0, *ends])
        assert [block[index] for index in range(len(block))] == tagged_tokenizer.encode(lines)
