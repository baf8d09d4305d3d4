"""Tokens that were added to a tokenizer in transformers work as they do there."""

import random
import runpy

import pytest
import transformers

from nmt import Translator
from nmt.model.folder import ModelFolder
from tests.helpers import demo_lines, write_lines
from tests.interop.published import make_published
from tests.interop.stand_ins import make_marian

KINDS = ["nllb", "m2m100", "mbart", "t5", "marian"]
# The last ones are a piece that the vocabulary has, and characters that normalisation rewrites.
TOKENS = ["ɔ", "ɛ", "ɔɔ", "Zugsweg", "New York", "é", "og", "³", "’"]
PARTS = [*TOKENS, "<sep>", "<both>", "the", "Hund", "dog", "n", ".", " ", " ", " ", "  "]
LINES = ["the mɔn ɛ dɔ", "ɔɛ a <sep> Zugswegs", "a word alone and words"]


def with_added_tokens(folder, kind, spare_rows=0):
    if kind == "marian":
        model, tokenizer = make_marian(folder)
    else:
        model, tokenizer, *_ = make_published(folder, kind)
        if kind == "t5":
            tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=3)
    tokenizer.add_tokens(TOKENS)
    tokenizer.add_special_tokens(
        {"extra_special_tokens": ["<sep>"]}, replace_extra_special_tokens=False
    )
    tokenizer.add_tokens(transformers.AddedToken("<both>", lstrip=True, rstrip=True))
    tokenizer.add_tokens(transformers.AddedToken("word", single_word=True))
    tokenizer.save_pretrained(folder)
    model.resize_token_embeddings(len(tokenizer) + spare_rows, mean_resizing=False)
    model.save_pretrained(folder)
    return type(tokenizer).from_pretrained(folder)


def ids_of(theirs, lines):
    return theirs(lines, add_special_tokens=False).input_ids


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_decoded_text_are_those_of_transformers(nmt, kind):
    theirs = with_added_tokens(nmt.root / "hub", kind, spare_rows=3)
    assert "12 added tokens" in nmt("import hub --output ours").stderr
    ours, draw = ModelFolder(nmt.root / "ours").vocabulary.source, random.Random(0)
    drawn = ("".join(draw.choices(PARTS, k=6)).strip() for _ in range(300))
    for line in [*LINES, "e\u0301", *drawn]:
        (ids,) = ids_of(theirs, [line])
        assert ours.encode([line]) == [ids], line
        if ours.unk_id not in ids:
            assert ours.decode(ids) == theirs.decode(ids).strip(), line
    assert set(ours.banned_ids) >= set(range(len(theirs), ours.size))
    assert theirs.convert_tokens_to_ids("ɔ") not in ours.banned_ids
    assert ours.eos_id not in ours.encode(["the </s> dog"])[0]


def test_the_space_that_a_token_leaves_before_a_comma_is_cleaned_up_if_transformers_does(nmt):
    with_added_tokens(hub := nmt.root / "hub", "t5")
    theirs = transformers.AutoTokenizer.from_pretrained(hub, clean_up_tokenization_spaces=True)
    theirs.save_pretrained(hub)
    nmt("import hub --output ours")
    ours, (ids,) = ModelFolder(nmt.root / "ours").vocabulary.target, ids_of(theirs, ["dɔ, mɔn dɛ."])
    assert ours.decode(ids) == theirs.decode(ids) == "dɔ, mɔ n dɛ."


def test_a_token_without_an_embedding_is_refused(nmt):
    _, tokenizer = make_marian(nmt.root / "hub")
    tokenizer.add_tokens(["ɔ"])
    tokenizer.save_pretrained(nmt.root / "hub")
    assert "'ɔ', but no embedding" in nmt.fails("import hub --output ours")


@pytest.mark.parametrize(("kind", "token"), [("nllb", "gsw_Latn"), ("marian", ">>gsw<<")])
def test_an_added_language_is_a_language_and_no_text(nmt, kind, token):
    folder = nmt.root / "hub"
    model, theirs, *_ = make_marian(folder) if kind == "marian" else make_published(folder, kind)
    theirs.add_tokens([token], special_tokens=True)
    theirs.save_pretrained(folder)
    model.resize_token_embeddings(len(theirs), mean_resizing=False)
    model.save_pretrained(folder)
    nmt("import hub --output ours")
    ours, index = (
        ModelFolder(nmt.root / "ours").vocabulary.source,
        theirs.convert_tokens_to_ids(token),
    )
    assert ours.language_ids[token.strip("<>")] == index
    assert index not in ours.encode([f"the {token}"])[0]


@pytest.mark.parametrize(
    "kind",
    [k if k == "marian" else pytest.param(k, marks=pytest.mark.slow) for k in KINDS],
)
def test_they_survive_fine_tuning_and_both_exports(nmt, kind):
    theirs = with_added_tokens(nmt.root / "hub", kind)
    write_lines(nmt.root / "train.en", demo_lines("test.en")[:20])
    write_lines(nmt.root / "train.de", [f"{line} dɔ ř" for line in demo_lines("test.de")[:20]])
    nmt("prepare mine -s en -t de --train train holdout.valid=2 holdout.test=0")
    errors = nmt("train --run a --init-from hub train.max_steps=1 search.max_len_b=3").stderr
    named = next(line for line in errors.splitlines() if "cannot spell" in line)
    assert "ř" in named and "ɔ" not in named
    ours = Translator.load(nmt.run("a") / "last")
    lines = [*LINES, "the m³ dog"]
    expected = ids_of(theirs, lines)
    assert ours.vocabulary.source.encode(lines) == expected
    text = ours.translate(lines, beam=1, max_len_a=0, max_len_b=8)
    for format in ("ctranslate2", "transformers"):
        nmt(f"export --model runs/a/last --format {format} --output {format}")
        script = runpy.run_path(str(nmt.root / format / "translate.py"))
        assert script["translate"](lines, beam=1, max_length=8) == text
    exported = transformers.AutoTokenizer.from_pretrained(nmt.root / "transformers")
    assert ids_of(exported, lines) == expected
    nmt("import transformers --output back")
    assert ModelFolder(nmt.root / "back").vocabulary.source.encode(lines) == expected


def test_trimming_keeps_them(nmt):
    with_added_tokens(nmt.root / "hub", "t5")
    nmt("import hub --output ours")
    trimmed, _ = ModelFolder(nmt.root / "ours").vocabulary.source.trimmed(str.isascii)
    assert trimmed.pieces(trimmed.encode(["ɔɛ"])[0]) == ["ɔ", "ɛ"]
