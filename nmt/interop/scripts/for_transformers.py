"""Translate standard input, line for line, with transformers."""

import json
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from nmt.interop.scripts.languages import language_tokens, read_settings
from nmt.interop.scripts.lines import translate_in_parts, translate_standard_input, warn_if_cut_off
from nmt.text.pieces import Splitter

HERE = Path(__file__).parent
BATCH_SIZE = 32
SETTINGS = read_settings()
source, target = (Splitter.load(HERE, SETTINGS[side]) for side in ("source", "target"))
# A tokenizer's own decoding would delete each <unk> together with the padding, and hide the gap.
join = target.join
split: Callable[[str], list[str]] = source.split
if SETTINGS["marian_tokenizer"]:  # Other tokenizers lack some of nmt's rules for cutting text.
    split = transformers.AutoTokenizer.from_pretrained(HERE).tokenize
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(HERE)
source_ids = json.loads((HERE / "vocab.json").read_bytes())
target_pieces = list(json.loads((HERE / "target_vocab.json").read_bytes()))


def encode(text: str) -> list[int]:
    return [source_ids.get(piece, source_ids["<unk>"]) for piece in [*split(text), "</s>"]]


def translate(
    sentences: list[str],
    beam: int = SETTINGS["beam"],
    max_length: int = SETTINGS["max_length"],
    source_lang: str | None = None,
    target_lang: str | None = None,
    split_sentences: bool = SETTINGS["split_sentences"],
) -> list[str]:
    before_source, before_target = language_tokens(source_lang, target_lang, split)
    tag = [source_ids[piece] for piece in before_source]
    start = [model.config.decoder_start_token_id, *map(target_pieces.index, before_target)]

    def translate_parts(parts: list[str]) -> list[str]:
        outputs: list[list[int]] = []
        for first in range(0, len(parts), BATCH_SIZE):
            batch = [torch.tensor(tag + encode(part)) for part in parts[first : first + BATCH_SIZE]]
            outputs += model.generate(
                pad_sequence(batch, batch_first=True, padding_value=model.config.pad_token_id),
                attention_mask=pad_sequence(list(map(torch.ones_like, batch)), batch_first=True),
                decoder_input_ids=torch.tensor([start] * len(batch)),
                forced_bos_token_id=None,  # `start` already has the language token.
                num_beams=beam,
                suppress_tokens=SETTINGS["banned"],
                max_length=len(start) + max_length + 1,
            )[:, len(start) :].tolist()
        outputs = [ids[: ids.index(model.config.eos_token_id)] for ids in outputs]
        warn_if_cut_off(max(map(len, outputs)), max_length)
        return [join([target_pieces[index] for index in ids]) for ids in outputs]

    return translate_in_parts(
        sentences, translate_parts, split, len(before_source), source_lang, split_sentences
    )


if __name__ == "__main__":
    translate_standard_input(translate)
