"""These functions write translations in the formats that `nmt generate` prints."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from nmt.config.sections.score import ScoreConfig
from nmt.inference.options import Options
from nmt.inference.quality_flags import flags_of
from nmt.inference.segments import Chunk, Translation
from nmt.inference.teacher_choice import choose_target
from nmt.text.lines import Text, encode_lines
from nmt.tokenizers.base import Vocabulary

Results = list[list[Translation]]


def _text(
    chunk: Chunk, results: Results, options: Options, vocabulary: Vocabulary
) -> Iterator[str]:
    for line, alternatives in enumerate(results, chunk.first_line):
        for each in alternatives:
            yield (
                each.text if options.search.nbest == 1 else f"{line}\t{each.score:.4f}\t{each.text}"
            )


def _jsonl(
    chunk: Chunk, results: Results, options: Options, vocabulary: Vocabulary
) -> Iterator[str]:
    is_parser = vocabulary.target.brackets is not None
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
            if each.alignment is not None:
                record["alignment"] = each.alignment
            if each.warnings:
                record["warnings"] = each.warnings
            if not is_parser and (flags := flags_of(chunk.lines[index], each)):
                record["flags"] = flags
            yield json_line(record)


def json_line(record: Mapping[str, object]) -> str:
    text = json.dumps(record, ensure_ascii=False)
    # JSON allows these characters unescaped, but many readers would end the line at them.
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _fairseq(
    chunk: Chunk, results: Results, options: Options, vocabulary: Vocabulary
) -> Iterator[str]:
    """Yield the lines of `fairseq-generate --post-process`: ids from 0, and scores in base 2."""
    source, target = vocabulary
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


def _for_student(
    chunk: Chunk, results: Results, options: Options, vocabulary: Vocabulary
) -> Iterator[str]:
    """Yield each line's one target for `distill`, with any reason to drop the line."""
    for index, (source, candidates) in enumerate(zip(chunk.lines, results, strict=True)):
        reference = chunk.references[index] if chunk.references else None
        target, reason = choose_target(source, candidates, reference)
        line = chunk.first_line + index
        yield json.dumps({"line": line, "reason": reason, "source": source, "target": target})


FORMATS = {"text": _text, "jsonl": _jsonl, "fairseq": _fairseq, "for_student": _for_student}


def fairseq_summary(best: list[str], references: Path, language: str | None, beam: int) -> bytes:
    """Return fairseq's last line, which scripts look for. The BLEU in it comes from sacreBLEU."""
    from nmt.scoring.comparison import score_quietly  # sacreBLEU is slow to import.

    bleu = score_quietly(best, Text.read(references), ScoreConfig(["bleu"], language=language))
    task = f"{references.name.partition('.')[0]} with beam={beam}"
    return encode_lines([f"Generate {task}: BLEU4 = {bleu.score:.2f}, {bleu.signature}"])
