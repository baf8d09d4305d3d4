"""Make the text and the model that the parts share. The words are random, and mostly one piece."""

import random
import string
from pathlib import Path

import torch

import nmt
from benchmarks.gpu_check.bench import Bench
from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.data.bpe import open_vocabulary
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.transformer import Transformer
from nmt.model.weights import write_model
from nmt.text.lines import encode_lines, read_lines

CORPUS, MODEL = "made-up", "model"
_LANGUAGES = "src", "tgt"


def lengths_of_news(count: int) -> list[int]:
    """Draw the numbers of words in so many sentences."""
    chance = random.Random(0)
    return [min(100, 1 + int(chance.lognormvariate(3.1, 0.55))) for _ in range(count)]


def lines_of(bench: Bench, side: int = 0) -> list[str]:
    return list(read_lines(bench.work / f"text.{_LANGUAGES[side]}"))


def make(bench: Bench) -> None:
    """Write the corpus and the model in one turn, so they exist by any part's second turn."""
    scale, chance = bench.scale, random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(scale.words)]
    for language in _LANGUAGES:
        lines = (" ".join(chance.choices(words, k=n)) for n in lengths_of_news(scale.pairs))
        (bench.work / f"text.{language}").write_bytes(encode_lines(lines))
    nmt.prepare(
        CORPUS,
        source_lang=_LANGUAGES[0],
        target_lang=_LANGUAGES[1],
        train=bench.work / "text",
        overrides={"holdout.valid": 20, "holdout.test": 0},
        workdir=bench.work,
    )
    subwords = nmt.bpe(CORPUS, vocab_size=scale.pieces, workdir=bench.work)
    nmt.binarize(CORPUS, workdir=bench.work)
    _write_endless_model(bench.work / MODEL, subwords, Architecture(**scale.shape))


def _write_endless_model(folder: Path, subwords: Path, shape: Architecture) -> None:
    """Write a model with random weights, whose outputs run on until they match their sources."""
    vocabulary = open_vocabulary(subwords)
    config = ModelConfig(shape, TokenConfig.of(vocabulary), SearchConfig(max_len_b=1))
    torch.manual_seed(0)
    model = Transformer(config).initialise()
    model.output_weight.detach()[config.tokens.eos_id] = 0
    folder.mkdir()
    write_model(folder, config, vocabulary, model.state_dict(), {})
