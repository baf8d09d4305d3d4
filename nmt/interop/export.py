"""Export a model, and check the export against the model before it gets its name."""

import random
import runpy
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from nmt.data.codec import Vocabulary
from nmt.decoding.forced import token_log_probs
from nmt.decoding.lines import LineTranslator
from nmt.decoding.loading import load_line_translator
from nmt.errors import NmtError
from nmt.interop import to_ctranslate2, to_transformers
from nmt.interop.imported import check_unused
from nmt.interop.script import SCRIPT, as_imported, write_subwords
from nmt.model.folder import load_model, read_vocabulary
from nmt.progress import Reporter, Silent
from nmt.storage import new_folder

_FORMATS = {"ctranslate2": to_ctranslate2, "transformers": to_transformers}
# Mean differences of a token's log-probability, in nats: what rounding explains at float32, and
# what is worth a warning with smaller weights.
_ROUNDING, _NOTABLE = 1e-3, 0.2
_CHECK_SENTENCES, _CHECK_TOKENS = 6, 6


def export(
    model_folder: Path, output: Path, format: str, quantization: str, reporter: Reporter
) -> str:
    """Return the script that runs the export, which also lies in `output`."""
    check_unused(output)
    model, vocabulary = load_model(model_folder), read_vocabulary(model_folder)
    shape = model.config.architecture
    as_imported(vocabulary.target)
    if not shape.key_width == shape.value_width == shape.d_model / shape.heads:
        raise NmtError(f"{format} needs heads of width d_model / heads, but d_k or d_v differs.")
    limit = min(20, shape.max_positions - 2)
    greedy = {"beam": 1, "max_len_a": 0, "max_len_b": limit}
    ours = load_line_translator([model_folder], "cpu", greedy, Silent())
    # Float32 shows whether the conversion is right, which smaller weights would blur.
    with new_folder(output) as staging:
        write_subwords(staging, vocabulary)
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
    if (
        format == "transformers"
        and not shape.pre_norm
        and shape.positions not in ("sinusoidal", "halves")
    ):
        reporter.warn(
            "This model's position table is not Marian's own, and save_pretrained leaves the table "
            "out. Use the export as it is, and do not save it again from transformers."
        )
    return (output / SCRIPT).read_text("utf-8")


def _compare(folder: Path, ours: LineTranslator, writer: ModuleType) -> tuple[float, str]:
    """Run the export's own script. Scores decide, since a near tie can change a translation."""
    script, (source, target) = runpy.run_path(str(folder / SCRIPT)), ours.vocabulary
    sentences = _sentences(ours.vocabulary)
    expected = ours.translate(sentences)
    found = script["translate"](sentences, beam=1, max_length=ours.search.max_len_b)
    targets = [ids[: ours.search.max_len_b] for ids in target.encode(expected)]
    our_scores = token_log_probs(ours.models, source.encode(sentences), targets, ours.vocabulary)
    gaps = [
        np.abs(np.subtract(writer.log_probs(script, text, ours.vocabulary, ids), scores))
        for text, ids, scores in zip(sentences, targets, our_scores, strict=True)
    ]
    gap, same = np.concatenate(gaps).mean(), sum(map(str.__eq__, expected, found))
    result = (
        f"{same} of {len(sentences)} greedy translations are the same as nmt's, and "
        f"log-probabilities differ by {gap:.1e} a token"
    )
    return gap, result


def _sentences(vocabulary: Vocabulary) -> list[str]:
    """Made of the vocabulary's commoner pieces, since the model may be for any language."""
    source, draw = vocabulary.source, random.Random(0)
    pieces = source.pieces(range(source.size))
    common = [i for i, piece in enumerate(pieces) if piece.strip("▁@").isalnum()][:500]
    choices = common or range(source.size)
    return [source.decode(draw.choices(choices, k=_CHECK_TOKENS)) for _ in range(_CHECK_SENTENCES)]
