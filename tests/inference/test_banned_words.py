"""A banned word appears in no segmentation, and nothing else is forbidden."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nmt
from nmt.inference.banned_words import BannedWords
from nmt.model.folder import ModelFolder
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from tests.helpers import demo_lines

SENTENCES = demo_lines("test.en")[:30]
PIECES = ["a", "b", "A", "ab", "ba", "▁", "▁a", "▁b", "▁ab", "▁Ab", ".", "a.", ".b", "▁a▁b", "-"]


def tokenizer_of(pieces, style="sentencepiece", **more):
    return ImportedTokenizer(
        PieceTable(["<pad>", "</s>", *pieces], style, 0, 0, 1, 1, **more), None
    )


def can_write(banned, ids, eos_id):
    """Tell whether search could write `ids` and then end."""
    steps = enumerate([*ids, eos_id])
    return not any(n in np.concatenate(banned.forbidden(ids[:i], False)) for i, n in steps)


@pytest.mark.parametrize(
    ("words", "pattern"),
    [
        (["ab"], r"(?i)\bab\b"),
        (["Ab", "b"], r"\b(Ab|AB|b|B)\b"),
        (["a b", "aba"], r"(?i)\b(a +b|aba)\b"),
        (["a.b"], r"(?i)\ba *\. *b\b"),
    ],
)
@given(ids=st.lists(st.integers(2, len(PIECES) + 1), min_size=1, max_size=5))
def test_exactly_the_outputs_with_a_banned_word_are_forbidden(words, pattern, ids):
    tokenizer = tokenizer_of(PIECES)
    banned, is_clean = BannedWords(words, tokenizer), not re.search(pattern, tokenizer.decode(ids))
    assert can_write(banned, ids, tokenizer.eos_id) == is_clean
    # At the length limit the end is forced, so the last token must not leave a banned word.
    steps = (banned.forbidden(ids[:i], i == len(ids) - 1) for i in range(len(ids)))
    assert all(n not in np.concatenate(own) for n, own in zip(ids, steps, strict=True)) == is_clean


@pytest.mark.parametrize(
    ("word", "text", "is_allowed"),
    [
        ("Hund", "Der Hund.", False),
        ("Hund", "Der „Hund“ bellt", False),
        ("Hund", "Die Hunde und der Seehund", True),
        ("Sie", "sie", True),
        ("straße", "DIE STRASSE", False),
        ("Café", "ein Cafe\u0301", False),
        ("Cafe", "ein Café", True),
        ("Hund", "Hu\xadnd", False),
        ("it's", "it’s", False),
        ("guter Hund", "guter\xa0Hund", False),
        ("狗", "小狗跑", False),
        ("狗", "小猫跑", True),
        ("кот", "Кот.", False),
        ("C++", "in C++", False),
    ],
)
def test_words_as_users_write_them_in_pieces_and_in_bytes(trained_original, word, text, is_allowed):
    tokenizer = ModelFolder(trained_original / "runs/mine/best").vocabulary.target
    ids = {piece: n for n, piece in enumerate(tokenizer.pieces(range(tokenizer.size)))}
    in_bytes = [ids[f"<0x{byte:02X}>"] for byte in text.encode()]
    banned = BannedWords([word], tokenizer)
    for spelling in (tokenizer.encode([text])[0], in_bytes):
        assert can_write(banned, spelling, tokenizer.eos_id) == is_allowed


def test_words_of_a_model_with_bpe_codes_and_moses():
    pieces = ["do@@", "g", "dog", "dog@@", "s", "it", "&apos;s", "@-@"]
    tokenizer = tokenizer_of(pieces, "bpe", moses="en", moses_escapes=True)
    banned = BannedWords(["dog", "it's", "g-s"], tokenizer)
    expected = {"do@@ g": False, "dog": False, "dog@@ s": True, "it &apos;s": False, "it s": True}
    for text, is_allowed in (expected | {"g @-@ s": False, "do@@ dog": True}).items():
        ids = [2 + pieces.index(piece) for piece in text.split()]
        assert can_write(banned, ids, tokenizer.eos_id) == is_allowed, text


@pytest.mark.parametrize(
    "search", [{}, {"beam": 1}, {"sampling": True}, {"max_len_a": 0, "max_len_b": 2}]
)
@pytest.mark.filterwarnings("ignore")
def test_translations_lose_the_word_and_the_others_stay(trained_original, search):
    translator = nmt.Translator.load(trained_original / "runs/mine/best")
    before = translator.translate(SENTENCES, **search)
    word = before[0].split()[1].strip(".,")
    after = translator.translate(SENTENCES, banned_words=[word, "no such phrase"], **search)
    assert all(after) and not re.search(rf"\b{word}\b", " ".join(after))
    unaffected = [(old, new) for old, new in zip(before, after, strict=True) if word not in old]
    assert unaffected and all(old == new for old, new in unaffected)


def test_the_command_takes_any_text_and_refuses_contradictions(trained):
    def generate(options):
        return f"generate --run mine --input - {options}", "The dog sees the ball."

    assert "Hund " in trained(*generate("")).stdout
    assert "Hund " not in trained(*generate("--ban Hund --ban 'für, [größer]'")).stdout
    assert "'hund'" in trained.fails(*generate("--ban hund --prefix 'Der Hund'"))
    assert "Entry 2 of --ban is blank" in trained.fails(*generate("--ban a --ban ' '"))
    assert "over 1,000 characters" in trained.fails(*generate(f"--ban {'a' * 1001}"))
