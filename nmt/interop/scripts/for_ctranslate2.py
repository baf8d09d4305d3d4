"""Translate standard input, line for line, with CTranslate2."""

import json
import sys
from pathlib import Path

import ctranslate2

from nmt.text.pieces import Splitter

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "translate.json").read_bytes())
source, target = (Splitter.load(HERE, SETTINGS[side]) for side in ("source", "target"))
split, join = source.split, target.join
translator = ctranslate2.Translator(str(HERE), device="auto")


def translate(
    sentences: list[str], beam: int = SETTINGS["beam"], max_length: int = SETTINGS["max_length"]
) -> list[str]:
    results = translator.translate_batch(
        [split(sentence) for sentence in sentences],
        beam_size=beam,
        length_penalty=SETTINGS["lenpen"],
        max_decoding_length=max_length,
        max_batch_size=64,
        suppress_sequences=[[piece] for piece in SETTINGS["banned"]],
    )
    return [join(result.hypotheses[0]) for result in results]


if __name__ == "__main__":
    for line in sys.stdin:
        print(translate([line.strip()])[0] if line.strip() else "", flush=True)
