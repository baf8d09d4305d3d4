import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.parsing.linearise import build_tree, linearise
from nmt.parsing.trees import parse_tree
from nmt.tokenizers.trees import TreeTokenizer
from reproduce.stand_ins import write_treebanks
from tests.helpers import MICRO, write_lines

PENN = """*x* A header, as some files have. *x*

( (S
    (NP-SBJ-1 (DT The) (NN plan))
    (VP (VBD was)
      (VP (VBN sold) (NP (-NONE- *-1)) (PRN=2 (-LRB- -LRB-) (RB twice) (-RRB- -RRB-))
        (S (NP-SBJ (-NONE- *)) (VP (-NONE- *?*)))))
    (. .) ))
(ROOT (NP (NN Title)))
( (S (-NONE- *)) )
"""
PLAIN = (
    "(TOP (S (NP (DT The) (NN plan)) (VP (VBD was) (VP (VBN sold) "
    "(PRN (-LRB- -LRB-) (RB twice) (-RRB- -RRB-)))) (. .)))"
)


def test_traces_and_function_tags_are_removed(nmt):
    write_lines(nmt.root / "a.mrg", [PENN])
    assert "Dropped 1 training pair" in nmt("prepare t --treebank --train a.mrg").stderr
    assert (nmt.root / "data/t/train.tree").read_text() == f"{PLAIN}\n(TOP (NP (NN Title)))\n"
    words = (nmt.root / "data/t/train.words").read_text()
    assert words == "The plan was sold -LRB- twice -RRB- .\nTitle\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(A (B c))\n(S (NP (DT a)\n(VP (V b)))", "line 2: .* never closed"),
        ("(A (B c)))", "line 1: .* outside any bracket"),
        ("Plain text.", "'Plain' is outside"),
    ],
)
def test_a_broken_tree_is_placed(nmt, text, message):
    write_lines(nmt.root / "a.mrg", [text])
    assert re.search(message, nmt.fails("prepare t --treebank --train '*.mrg'"))


def test_wsj_is_split_by_its_sections_and_parsed_trees_are_added(nmt):
    wsj, _ = write_treebanks(nmt.root)
    for section, word in [("01", "unused"), ("22", "development"), ("23", "final")]:
        write_lines(wsj / section / f"WSJ_{section}99.MRG", [f"( (NP (NN {word})) )"])
    assert "--wsj FOLDER" in nmt.fails("prepare wsj")
    nmt("prepare wsj-semi --wsj wsj --train parsed.mrg")
    folder = nmt.root / "data/wsj-semi"
    splits = json.loads((folder / "corpus.json").read_text())["splits"]
    assert splits == {"train": 200 + 100, "valid": 11, "test": 11}
    assert "development" in (folder / "valid.words").read_text()
    assert "final" in (folder / "test.words").read_text()
    shutil.rmtree(wsj / "07")
    assert "of section 07" in nmt.fails("prepare wsj --wsj wsj")


@pytest.mark.parametrize(
    ("with_tags", "expected"),
    [
        (False, "(S (NP XX XX )NP (VP XX (VP XX (PRN XX XX XX )PRN )VP )VP XX )S"),
        (True, "(S (NP DT NN )NP (VP VBD (VP VBN (PRN -LRB- RB -RRB- )PRN )VP )VP . )S"),
    ],
)
def test_a_tree_survives_linearisation(with_tags, expected):
    tokenizer, original = TreeTokenizer.learn([PLAIN], with_tags), parse_tree(PLAIN)
    assert tokenizer.decode(tokenizer.encode([PLAIN])[0]) == expected
    assert parse_tree(tokenizer.finish(expected, " ".join(original.words))).spans == original.spans


@given(
    st.lists(st.sampled_from(["(A", "(B", ")A", ")B", "XX", "XX"]), max_size=30), st.integers(1, 9)
)
def test_any_output_becomes_a_tree_over_exactly_the_words(symbols, count):
    words = [f"w{index}" for index in range(count)]
    tree = build_tree(symbols, words)
    assert parse_tree(str(tree)) == tree and tree.words == words
    assert (tree.spans[0].label == "TOP") == (linearise(str(tree)) == symbols)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a b c .", "(S (NP (XX a)) (VP (XX b) (XX c)) (XX .))"),
        ("a .", "(S (NP (XX a)) (XX .))"),
    ],
)
def test_a_repair_keeps_the_last_word_in_its_place(words, expected):
    symbols = ["(S", "(NP", "XX", ")NP", "(VP", "XX", ")VP", "XX", ")S"]
    assert str(build_tree(symbols, words.split())) == f"(TOP-REPAIRED {expected})"


def test_a_parser_learns_and_prints_trees(nmt):
    write_treebanks(nmt.root)
    nmt("prepare t --wsj wsj")
    shape = "model.d_model=48 model.dropout=0 train.tokens_per_update=300"
    result = nmt(f"train {MICRO} {shape} train.max_steps=200 search.max_len_b=30")
    assert "repaired" in result.stderr
    scores = json.loads(nmt("score --json").stdout)
    assert list(scores) == ["brackets"] and scores["brackets"]["score"] > 90
    assert (scores["brackets"]["valid"], scores["brackets"]["errors"]) == (10, 0)

    lines = ["f(x)  ist ▁neu", "", " ".join(["The bank sold a share ."] * 9)]
    result = nmt("generate -i - --beam 2 search.max_input_tokens=20", "\n".join(lines))
    assert "translated in parts" in result.stderr and "left out" not in result.stderr
    words = [parse_tree(line).words for line in result.stdout.splitlines()]
    assert words == [["f-LRB-x-RRB-", "ist", "▁neu"], [], lines[2].split()]


def test_gum_is_read_whole(nmt, public_data):
    result = nmt(["prepare", "gum", "--treebank", "--train", public_data / "treebank/gum"])
    assert "4,636 train pairs" in result.stderr and "tokenised" not in result.stderr
