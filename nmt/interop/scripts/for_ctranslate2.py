"""Translate standard input, line for line, with CTranslate2."""

import json
from pathlib import Path

import ctranslate2

from nmt.interop.scripts.languages import language_tokens, translate_standard_input
from nmt.text.pieces import Splitter

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "translate.json").read_bytes())
source, target = (Splitter.load(HERE, SETTINGS[side]) for side in ("source", "target"))
split, join = source.split, target.join
translator = ctranslate2.Translator(str(HERE), device="auto")


def translate(
    sentences: list[str],
    beam: int = SETTINGS["beam"],
    max_length: int = SETTINGS["max_length"],
    source_lang: str | None = None,
    target_lang: str | None = None,
    shortlist: bool = SETTINGS["shortlist"],
) -> list[str]:
    before_source, before_target = language_tokens(SETTINGS, source_lang, target_lang, split)
    results = translator.translate_batch(
        [before_source + split(sentence) for sentence in sentences],
        target_prefix=[before_target] * len(sentences) if before_target else None,
        beam_size=beam,
        length_penalty=SETTINGS["lenpen"],
        min_decoding_length=len(before_target) + 1,
        max_decoding_length=len(before_target) + max_length,
        max_batch_size=64,
        use_vmap=shortlist,
        suppress_sequences=[[piece] for piece in SETTINGS["banned"]],
    )
    return [join(result.hypotheses[0][len(before_target) :]) for result in results]


if __name__ == "__main__":
    translate_standard_input(translate, SETTINGS)
