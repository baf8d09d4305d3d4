"""The forms in which `nmt generate` prints translations."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nmt.config import ScoreConfig
from nmt.decoding.chunks import Chunk
from nmt.decoding.lines import LineTranslator
from nmt.decoding.result import Translation
from nmt.model.config import read_model_config
from nmt.progress import Silent
from nmt.scoring.result import Text
from nmt.text import encode_lines

Results = list[list[Translation]]


def _text(translator: LineTranslator, chunk: Chunk, results: Results) -> Iterator[str]:
    for line, alternatives in enumerate(results, chunk.first_line):
        for each in alternatives:
            yield (
                each.text
                if translator.search.nbest == 1
                else f"{line}\t{each.score:.4f}\t{each.text}"
            )


def _jsonl(translator: LineTranslator, chunk: Chunk, results: Results) -> Iterator[str]:
    for index, alternatives in enumerate(results):
        for rank, each in enumerate(alternatives, 1):
            record = {
                "line": chunk.first_line + index,
                "rank": rank,
                "source": chunk.lines[index],
                "text": each.text,
                "score": round(each.score, 6),
                "tokens": each.tokens,
                "token_scores": [round(score, 6) for score in each.token_scores],
            }
            record |= {} if each.alignment is None else {"alignment": each.alignment}
            text = json.dumps(record, ensure_ascii=False)
            # JSON allows these as they are, but many readers would end the line there.
            yield text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _fairseq(translator: LineTranslator, chunk: Chunk, results: Results) -> Iterator[str]:
    """As `fairseq-generate --post-process`: ids count from 0, and scores are in base 2."""
    source, target = translator.vocabulary
    for index, alternatives in enumerate(results):
        number = chunk.first_line + index - 1
        yield f"S-{number}\t{source.tokenised(chunk.lines[index])}"
        if chunk.references:
            yield f"T-{number}\t{target.tokenised(chunk.references[index])}"
        for each in alternatives:
            score = each.score / math.log(2)
            yield f"H-{number}\t{score}\t{target.joined(each.tokens) or each.text}"
            yield f"D-{number}\t{score}\t{each.text}"
            yield f"P-{number}\t{' '.join(f'{s / math.log(2):.4f}' for s in each.token_scores)}"
            if each.alignment is not None:
                yield f"A-{number}\t{' '.join(f'{s}-{t}' for s, t in each.alignment)}"


def fairseq_summary(
    model: Path, search: Mapping[str, Any], best: list[str], references: Path
) -> bytes:
    """fairseq's last line, which scripts look for. Its BLEU here is sacreBLEU."""
    from nmt.scoring.metrics import score  # Late: sacreBLEU loads slowly.

    config = read_model_config(model)
    settings = ScoreConfig(["bleu"], language=config.target_lang)
    bleu = score(Text("output", best), [Text.read(references)], settings, Silent())["bleu"]
    task = f"{references.stem} with beam={search.get('beam', config.search.beam)}"
    return encode_lines([f"Generate {task}: BLEU4 = {bleu.score:.2f}, {bleu.signature}"])


FORMATS: dict[str, Callable[[LineTranslator, Chunk, Results], Iterator[str]]] = {
    "text": _text,
    "jsonl": _jsonl,
    "fairseq": _fairseq,
}
