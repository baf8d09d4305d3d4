"""Compare a teacher and its student by their scores, their speed and their size."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nmt.config.sections.score import ScoreConfig
from nmt.corpus.prepared import Corpus
from nmt.formats.segments import Segments
from nmt.inference.bulk import BulkJob
from nmt.inference.segments import cut_into_chunks
from nmt.inference.translator import Translator
from nmt.progress import Silent
from nmt.runs.run import Run
from nmt.scoring.comparison import score_quietly
from nmt.scoring.report import aligned

# A quick translation is repeated, since a single round would time mostly the warm-up.
_LEAST_SECONDS, _MOST_ROUNDS = 2.0, 7


@dataclass(frozen=True)
class Measured:
    """These figures describe one model or ensemble, run with its own default settings."""

    bleu: float
    chrf: float
    lines_per_second: float  # The time covers text in to text out, but not loading the model.
    megabytes: float


@dataclass(frozen=True)
class Distillation:
    """`distill` returns this result, which prints as a table of teacher and student."""

    run: Run
    corpus: Corpus  # It holds the teacher's translations and the real validation and test sets.
    model: Path | None = None  # This is the student's folder, or None if the run stopped early.
    split: str | None = None  # Both were measured on this split, if the corpus holds any out.
    teacher: Measured | None = None
    student: Measured | None = None

    def __str__(self) -> str:
        if not (self.teacher and self.student):
            return ""
        rows = [[str(self.split), "", "BLEU", "chrF", "Lines a second", "Megabytes"]]
        for name, own in (("Teacher", self.teacher), ("Student", self.student)):
            scores = f"{own.bleu:.2f}", f"{own.chrf:.2f}"
            rows.append(
                [name, "", *scores, f"{own.lines_per_second:,.1f}", f"{own.megabytes:,.1f}"]
            )
        return "\n".join(aligned(rows))


def measure(
    job: BulkJob, sources: Sequence[str], references: list[str], scoring: ScoreConfig
) -> Measured:
    """Translate `sources` on one device, and return the scores, the speed and the models' size."""
    translator = Translator.of(job.models, Silent(), precision=job.precision)
    (chunk,) = cut_into_chunks([Segments(sources)], len(sources), is_sampling=False)
    seconds: list[float] = []
    while sum(seconds) < _LEAST_SECONDS and len(seconds) < _MOST_ROUNDS:
        began = time.perf_counter()
        results = translator.translate_chunk(chunk, job.options)
        seconds.append(time.perf_counter() - began)
    output = [best.text for best, *_ in results]
    bleu, chrf = (
        score_quietly(output, references, replace(scoring, metrics=[metric])).score
        for metric in ("bleu", "chrf")
    )
    size = sum((m.path / name).stat().st_size for m in job.models for name in m.own_files())
    return Measured(bleu, chrf, len(sources) / statistics.median(seconds), size / 1e6)
