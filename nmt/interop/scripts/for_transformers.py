"""Translate standard input, line for line, with transformers."""

import json
from pathlib import Path

import torch
import transformers

from nmt.interop.scripts.languages import language_tokens, translate_standard_input

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "translate.json").read_bytes())
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(HERE)
tokenizer = transformers.AutoTokenizer.from_pretrained(HERE)


def encode(text: str) -> list[int]:
    return tokenizer(text).input_ids


def translate(
    sentences: list[str],
    beam: int = SETTINGS["beam"],
    max_length: int = SETTINGS["max_length"],
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> list[str]:
    before_source, before_target = language_tokens(SETTINGS, source_lang, target_lang)
    # The tokenizer takes a leading >>de<< for one token. A space after it would be another.
    tagged = ["".join(before_source) + sentence for sentence in sentences]
    inputs = tokenizer(tagged, padding=True, return_tensors="pt")
    start = [
        model.config.decoder_start_token_id,
        *map(tokenizer.convert_tokens_to_ids, before_target),
    ]
    outputs = model.generate(
        **inputs,
        decoder_input_ids=torch.tensor([start] * len(sentences)),
        num_beams=beam,
        suppress_tokens=SETTINGS["banned"],
        max_length=len(start) + max_length + 1,
    )
    return tokenizer.batch_decode(outputs[:, len(start) :], skip_special_tokens=True)


if __name__ == "__main__":
    translate_standard_input(translate, SETTINGS)
