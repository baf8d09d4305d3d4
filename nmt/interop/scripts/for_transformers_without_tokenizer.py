"""Translate standard input with transformers, whose tokenizers cannot cut this model's text."""

import json
import sys
from pathlib import Path

import torch
import transformers

from nmt.text.pieces import Splitter

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "translate.json").read_bytes())
source, target = (Splitter.load(HERE, SETTINGS[side]) for side in ("source", "target"))
split, join = source.split, target.join
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(HERE)
source_ids = json.loads((HERE / "vocab.json").read_bytes())
target_pieces = list(json.loads((HERE / "target_vocab.json").read_bytes()))


def encode(text: str) -> list[int]:
    return [source_ids.get(piece, source_ids["<unk>"]) for piece in [*split(text), "</s>"]]


def translate(
    sentences: list[str], beam: int = SETTINGS["beam"], max_length: int = SETTINGS["max_length"]
) -> list[str]:
    inputs = [torch.tensor([encode(sentence)]) for sentence in sentences]
    outputs = [model.generate(ids, num_beams=beam, max_length=max_length + 2)[0] for ids in inputs]
    return [join([target_pieces[index] for index in ids[1:-1]]) for ids in outputs]


if __name__ == "__main__":
    for line in sys.stdin:
        print(translate([line.strip()])[0] if line.strip() else "", flush=True)
