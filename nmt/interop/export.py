"""Export a model, and check the export against the model before moving it into place."""

import random
import runpy
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nmt.errors import NmtError, import_extra
from nmt.inference.forced_decoding import token_log_probs
from nmt.inference.translator import Translator
from nmt.interop import ctranslate2
from nmt.interop.huggingface import export as huggingface
from nmt.interop.model_card import CardScore, write_card
from nmt.interop.scripts import SCRIPT, splitter_of
from nmt.model.folder import ModelFolder
from nmt.model.shortlist import Shortlists
from nmt.model.weights import load_model
from nmt.progress import Reporter, Silent
from nmt.registry import plugins_in
from nmt.search.decoder import Decoder
from nmt.storage.outputs import output_folder
from nmt.tokenizers.base import Vocabulary

_FORMATS = {"ctranslate2": ctranslate2, "transformers": huggingface}
# These are mean differences in a token's log-probability, in nats. Rounding explains the first at
# float32, and the second is worth a warning at a lower precision.
_ROUNDING, _NOTABLE = 1e-3, 0.2
_CHECK_SENTENCES, _CHECK_TOKENS = 6, 6
# An export searches as if these settings had these values.
_ONLY_OURS: dict[str, Any] = {
    "min_len": 1,
    "diverse_beam_groups": 1,
    "banned_words": [],
    "processors": [],
}


def export(
    source: ModelFolder,
    output: Path,
    format: str,
    quantization: str,
    scores: Sequence[CardScore],
    reporter: Reporter,
) -> None:
    model, vocabulary = load_model(source), source.vocabulary
    shape = model.config.architecture
    splitter_of(vocabulary.target)  # This refuses a parser.
    if plugins := plugins_in(shape):
        names = ", ".join(f"model.{part.kind}={part.name}" for part in plugins)
        raise NmtError(f"{format} cannot run a plug-in's code, and this model has {names}.")
    if shape.source_factors:
        raise NmtError(f"The export to {format} cannot hold model.source_factors.")
    if shape.key_width != shape.value_width:
        raise NmtError(f"{format} needs keys and values of one width, but d_k and d_v differ.")
    import_extra(format, "This export")
    if lost := [key for key, off in _ONLY_OURS.items() if getattr(model.config.search, key) != off]:
        reporter.warn(f"The export does not follow the model's search.{', search.'.join(lost)}.")
    listed = source.shortlist if format == "ctranslate2" else None
    shortlists = Shortlists.read(listed, vocabulary) if listed else None
    ours = Translator(Decoder.plain([model]), vocabulary, Silent(), shortlists)
    # A float32 export is checked first, since a lower precision would hide a wrong conversion.
    with output_folder(output) as staging:
        if shortlists:
            ctranslate2.write_vocabulary_map(staging, shortlists, vocabulary)
        for precision in dict.fromkeys(["float32", quantization]):
            _FORMATS[format].write(staging, model, vocabulary, precision)
            gap, result = _compare(staging, ours, _FORMATS[format])
            if not gap <= (_ROUNDING if precision == "float32" else sys.float_info.max):
                raise NmtError(
                    f"The export failed its check at {precision}: {result}. Nothing was written. "
                    f"Try another release of {format}."
                )
            reporter.note(f"Checked at {precision}: {result}.")
            if gap > _NOTABLE:
                reporter.warn(
                    f"{precision} changes this model a good deal. Score it before you use it."
                )
        write_card(staging, output.name, ours.languages, model.count_parameters(), format, scores)
    if (
        format == "transformers"
        and not shape.pre_norm
        and shape.positions not in ("sinusoidal", "halves")
    ):
        reporter.warn(
            "This model's position table is not Marian's own, and save_pretrained leaves the table "
            "out. Use the export as it is, and do not save it again from transformers."
        )


def _compare(folder: Path, ours: Translator, writer: ModuleType) -> tuple[float, str]:
    """Compare the export's script with nmt by scores, since a near tie can change a translation."""
    script, (source, target) = runpy.run_path(str(folder / SCRIPT)), ours.vocabulary
    sentences = _sentences(ours.vocabulary)
    limit = min(20, ours.models[0].config.architecture.max_positions - 3)
    source_lang, target_lang = ours.languages.any_direction()
    chosen = ours.languages.choose(source_lang, target_lang, Silent())
    options: dict[str, Any] = {"source_lang": chosen.source, "target_lang": chosen.target}
    options |= {"beam": 1, "split_sentences": False}
    expected = ours.translate(sentences, max_len_a=0, max_len_b=limit, **options | _ONLY_OURS)
    with warnings.catch_warnings(action="ignore"):  # The script warns of the short limit.
        found = script["translate"](sentences, max_length=limit, **options)
    tag, forced = chosen.leading
    sources = [[*tag, *ids] for ids in source.encode(sentences)]
    targets = [[*forced, *ids[:limit]] for ids in target.encode(expected)]
    our_scores = token_log_probs(ours.models, sources, targets)
    gaps = [
        np.abs(np.subtract(writer.log_probs(script, text, tag, ours.vocabulary, ids), scores))
        for text, ids, scores in zip(sentences, targets, our_scores, strict=True)
    ]
    gap, same = np.concatenate(gaps).mean(), sum(map(str.__eq__, expected, found))
    result = (
        f"{same} of {len(sentences)} greedy translations are the same as nmt's, and "
        f"log-probabilities differ by {gap:.1e} a token"
    )
    return gap, result


def _sentences(vocabulary: Vocabulary) -> list[str]:
    """Make test sentences of common pieces, since the model may be for any language."""
    source, draw = vocabulary.source, random.Random(0)
    pieces = source.pieces(range(source.size))
    common = [i for i, piece in enumerate(pieces) if piece.strip("▁@").isalnum()][:500]
    choices = common or range(source.size)
    return [source.decode(draw.choices(choices, k=_CHECK_TOKENS)) for _ in range(_CHECK_SENTENCES)]
