"""These tests compare the word that a parser's decoder is shown with a plain loop over words."""

import json

import pytest
import torch
from torch.testing import assert_close

from nmt.progress import Reporter
from nmt.search.decoder import Decoder
from reproduce.stand_ins import write_treebanks
from tests.helpers import EOS, MICRO, START, pack, random_model, write_lines

STARTS_A_WORD, IS_A_TAG = [EOS, *range(4, 14)], range(4, 10)


@pytest.fixture
def parser():
    model = random_model(next_word=True)
    model.next_word.starts_word[STARTS_A_WORD] = True
    model.next_word.is_word[IS_A_TAG] = True
    return model


def test_each_symbol_sees_the_mean_of_the_first_word_without_a_tag(parser):
    sentences = [[[4, 15, 16], [5], [6, 20], [EOS]], [[7], [EOS]]]
    trees = [[START, 11, 4, 12, 5, 9, 13, 14], [START, 11, 8, 13]]
    words_shown = [[0, 0, 1, 1, 2, 3, 3, 3], [0, 0, 1, 1]]
    source, layout = pack([[piece for word in words for piece in word] for words in sentences])
    encoded = torch.randn(len(source), 16)

    expected, start = [], 0
    for words, shown in zip(sentences, words_shown, strict=True):
        means = []
        for word in words:
            means.append(encoded[start : start + len(word)].mean(0))
            start += len(word)
        expected += [parser.next_word.projection(means[index]) for index in shown]
    projected = parser.next_word.project_source(source, encoded, layout)
    assert_close(parser.next_word(*pack(trees), projected, None), torch.stack(expected))


def test_search_counts_words_as_training_does(parser):
    decoder = Decoder.fastest([parser], Reporter())
    with torch.no_grad():
        stepwise, whole = decoder.stepwise_and_whole(sentences=9)
        assert_close(stepwise, whole, atol=1e-4, rtol=0)
        parser.next_word.is_word[:] = False
        assert (decoder.stepwise_and_whole(sentences=9)[1] - whole).abs().max() > 0.1


@pytest.mark.slow
def test_the_marks_survive_averaging_fine_tuning_and_lower_precision(nmt):
    write_treebanks(nmt.root)
    nmt("prepare t --wsj wsj")
    short = "train.save_every=20 search.max_len_b=30 search.beam=2"
    shape = "model.d_model=48 model.dropout=0 train.tokens_per_update=300 model.next_word=true"
    nmt(f"train --run a {MICRO} {shape} {short} train.max_steps=100")
    nmt("average --last 2")
    write_lines(nmt.root / "new.mrg", ["( (S (NP (NN Żubr)) (VP (VBD sold)) (. .)) )"] * 3)
    nmt("prepare new --treebank --train new.mrg --valid new.mrg")
    nmt("train --run b --init-from runs/a/average --lora 2 train.max_steps=1")
    for model, precision in [("a/average", "bf16"), ("b/last", "int8")]:
        nmt(f"generate --model runs/{model} --corpus t --precision {precision} -o parsed")
        scored = nmt("score --hyp parsed --ref data/t/test.tree --metric brackets --json")
        brackets = json.loads(scored.stdout)["brackets"]
        assert brackets["score"] > 90 and brackets["repaired"] == 0


def test_it_is_refused_for_translation(toy):
    assert "toy is no treebank" in toy.fails(f"train {MICRO} model.next_word=true")


def test_only_the_default_parser_has_it(nmt):
    write_treebanks(nmt.root)
    nmt("prepare mine --treebank --train parsed.mrg")
    for given, has_it in [("mine", True), ("mine recipe=paper", False), ("wsj", False)]:
        shown = nmt(f"train --print-config --corpus {given}").stdout
        assert ("next_word: true" in shown) == has_it
