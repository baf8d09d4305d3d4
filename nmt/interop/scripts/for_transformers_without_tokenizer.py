"""Translate standard input with transformers, and cut the text exactly as nmt does."""

import json
from pathlib import Path

import torch
import transformers

from nmt.interop.scripts.languages import language_tokens, read_settings
from nmt.interop.scripts.lines import translate_in_parts, translate_standard_input, warn_if_cut_off
from nmt.text.pieces import Splitter

HERE = Path(__file__).parent
SETTINGS = read_settings()
source, target = (Splitter.load(HERE, SETTINGS[side]) for side in ("source", "target"))
split, join = source.split, target.join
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
        translations = []
        for part in parts:
            (ids,) = model.generate(
                torch.tensor([tag + encode(part)]),
                decoder_input_ids=torch.tensor([start]),
                forced_bos_token_id=None,  # `start` already has the language token.
                num_beams=beam,
                suppress_tokens=SETTINGS["banned"],
                max_length=len(start) + max_length + 1,
            )
            pieces = [target_pieces[index] for index in ids[len(start) : -1]]
            warn_if_cut_off(len(pieces), max_length)
            translations.append(join(pieces))
        return translations

    return translate_in_parts(
        sentences, translate_parts, split, len(before_source), source_lang, split_sentences
    )


if __name__ == "__main__":
    translate_standard_input(translate)
