"""Make a trained student ready for use: its shortlist, its search settings and its precision."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from nmt.config.settings import ScoreConfig, SearchConfig
from nmt.corpus.prepared import Corpus
from nmt.distillation.shortlist_learning import learn_shortlist
from nmt.errors import NmtError
from nmt.formats.segments import Segments
from nmt.inference.translator import Translator
from nmt.model.config import SHORTLIST, WEIGHTS, read_model_config
from nmt.model.folder import (
    in_int8,
    own_files,
    read_vocabulary,
    read_weights,
    write_description,
    write_model,
)
from nmt.progress import Reporter, Silent
from nmt.runs.run import Run
from nmt.scoring.comparison import score_quietly
from nmt.storage.files import content_hash, file_hash
from nmt.storage.outputs import is_unused, output_folder
from nmt.storage.tensors import read_notes
from nmt.text.lines import read_lines
from nmt.training.length_penalty import FEWEST_LINES, MOST_LINES

BEAMS = (1, 2, 4)
# Each speed-up may cost at most this much BLEU on the validation text.
COST_OF_A_NARROWER_BEAM, COST_OF_THE_SHORTLIST = 1.0, 0.2
# The average may trail the best checkpoint by this much BLEU, since the same text picked the best.
LAG_OF_THE_AVERAGE = 1.0


def average_or_best(run: Run, corpus: Corpus, reporter: Reporter) -> Path:
    """Return the average, or `best` if clearly better, as when a short run ends still learning."""
    sources, references = _validation_text(corpus)
    if not (sources and run.best.exists()):
        return run.average
    scoring = _bleu_alone(run)

    def bleu(model: Path) -> float:
        translator = Translator.load(model, reporter=Silent())
        output = translator.translate(
            sources, beam=1, nbest=1, sampling=False, mbr=None, shortlist=False
        )
        return score_quietly(output, references, scoring).score

    of_average, of_best = bleu(run.average), bleu(run.best)
    if of_average >= of_best - LAG_OF_THE_AVERAGE:
        return run.average
    reporter.note(
        f"The student is made from {run.best}, whose validation BLEU is {of_best:.2f}. "
        f"The average reaches only {of_average:.2f}."
    )
    return run.best


def make_student(
    run: Run,
    model: Path,
    corpus: Corpus,
    search: SearchConfig,
    chosen: Mapping[str, Any],
    quantization: str,
    reporter: Reporter,
) -> None:
    """Write the run's `student` from `model`. `chosen` holds the user's search settings."""
    scoring = _bleu_alone(run)
    how = vars(search), sorted(chosen), vars(scoring), quantization
    made_from = content_hash(file_hash(model / WEIGHTS), *how)
    notes: dict[str, Any]
    notes = {"as_of": run.weights_hash(), "student_of": made_from, "int8": quantization == "int8"}
    notes |= {"search": dict(chosen)} if chosen else {}
    if (earlier := _earlier_files(run.student)) and _is_up_to_date(run.student, notes):
        reporter.note(f"{run.student} is up to date.")
        return
    config, vocabulary = read_model_config(model), read_vocabulary(model)
    weights = in_int8(read_weights(model)) if quantization == "int8" else read_weights(model)
    with output_folder(run.student, [model], earlier) as staging:
        write_model(staging, dataclasses.replace(config, search=search), vocabulary, weights, notes)
        reporter.note("Learning the student's shortlist.")
        learn_shortlist(staging, corpus, staging / SHORTLIST, Silent())
        search = _fastest_good_settings(staging, corpus, search, chosen, scoring, reporter)
        write_description(staging, dataclasses.replace(config, search=search), vocabulary)
    reporter.note(f"Wrote {run.student}.")


def earlier_choices(run: Run) -> tuple[str, dict[str, Any]]:
    """Return the quantization and the search settings that the user last gave for the student."""
    notes = read_notes(run.student / WEIGHTS) if _earlier_files(run.student) else {}
    return "int8" if notes.get("int8") else "float32", notes.get("search", {})


def scoring_of(run: Run) -> ScoreConfig:
    config = run.read_config()
    language = config.score.language or config.corpus.target_lang
    return dataclasses.replace(config.score, language=language)


def _bleu_alone(run: Run) -> ScoreConfig:
    return dataclasses.replace(scoring_of(run), metrics=["bleu"])


def _earlier_files(folder: Path) -> set[str]:
    """Return the files of an earlier student, which may be replaced as they can be made again."""
    if is_unused(folder):
        return set()
    if not (folder / WEIGHTS).exists() or "student_of" not in read_notes(folder / WEIGHTS):
        raise NmtError(f"{folder} is not a student that nmt wrote. Move it away.")
    return own_files(folder)


def _is_up_to_date(folder: Path, notes: dict[str, object]) -> bool:
    return notes.items() <= read_notes(folder / WEIGHTS).items()


def _validation_text(corpus: Corpus) -> tuple[list[str], list[str]]:
    """Return the first `MOST_LINES` sources and references of the validation sets."""
    sides = [corpus.files(split) for split in corpus.validation_sets]
    sources, references = (
        [line for files in sides for line in read_lines(files[side])][:MOST_LINES]
        for side in (0, 1)
    )
    return Segments(sources), references


def _fastest_good_settings(
    model: Path,
    corpus: Corpus,
    search: SearchConfig,
    chosen: Collection[str],
    scoring: ScoreConfig,
    reporter: Reporter,
) -> SearchConfig:
    """Pick the beam and shortlist by BLEU, not by time, so a run always gives the same student."""
    widths = sorted({max(width, search.nbest) for width in BEAMS})
    fastest = {"beam": widths[0], "shortlist": True}
    free = {key: value for key, value in fastest.items() if key not in chosen}
    if search.draws_samples or search.mbr:
        free.pop("beam", None)
        return dataclasses.replace(search, **free)  # type: ignore[arg-type]
    sources, references = _validation_text(corpus)
    if len(sources) < FEWEST_LINES:
        if free:
            picked = " ".join(f"search.{key}={str(value).lower()}" for key, value in free.items())
            reporter.note(f"With under {FEWEST_LINES} validation lines, the student gets {picked}.")
        return dataclasses.replace(search, **free)  # type: ignore[arg-type]

    translator, scores = Translator.load(model, reporter=Silent()), {}

    def bleu(beam: int, shortlist: bool) -> float:
        if (beam, shortlist) not in scores:
            output = translator.translate(sources, beam=beam, shortlist=shortlist, nbest=1)
            scores[beam, shortlist] = score_quietly(output, references, scoring).score
        return scores[beam, shortlist]

    beam, shortlist = search.beam, search.shortlist
    if "beam" in free:
        enough = bleu(widths[-1], False) - COST_OF_A_NARROWER_BEAM
        beam = next(width for width in widths if bleu(width, False) >= enough)
    if "shortlist" in free:
        shortlist = bleu(beam, True) >= bleu(beam, False) - COST_OF_THE_SHORTLIST
    if scores:
        tried = ", ".join(
            f"{score:.2f} at beam {width}" + " with the shortlist" * is_listed
            for (width, is_listed), score in sorted(scores.items())
        )
        reporter.note(
            f"Picked search.beam={beam} search.shortlist={str(shortlist).lower()}. "
            f"The validation BLEU is {tried}."
        )
    return dataclasses.replace(search, beam=beam, shortlist=shortlist)
