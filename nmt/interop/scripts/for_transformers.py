"""Translate standard input, line for line, with transformers."""

import json
import sys
from pathlib import Path

import transformers

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "translate.json").read_bytes())
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(HERE)
tokenizer = transformers.AutoTokenizer.from_pretrained(HERE)


def encode(text: str) -> list[int]:
    return tokenizer(text).input_ids


def translate(
    sentences: list[str], beam: int = SETTINGS["beam"], max_length: int = SETTINGS["max_length"]
) -> list[str]:
    inputs = tokenizer(sentences, padding=True, return_tensors="pt")
    outputs = model.generate(**inputs, num_beams=beam, max_length=max_length + 2)
    return tokenizer.batch_decode(outputs, skip_special_tokens=True)


if __name__ == "__main__":
    for line in sys.stdin:
        print(translate([line.strip()])[0] if line.strip() else "", flush=True)
