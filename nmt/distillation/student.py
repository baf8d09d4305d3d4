"""Make a trained student ready for use: its shortlist, its search settings and its precision."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from nmt.config.sections.score import ScoreConfig
from nmt.config.sections.search import SearchConfig
from nmt.corpus.prepared import Corpus
from nmt.distillation.shortlist_learning import learn_shortlist
from nmt.formats.segments import Segments
from nmt.inference.translator import Translator
from nmt.model.folder import SHORTLIST, WEIGHTS, ModelFolder
from nmt.model.weights import in_int8, read_weights, write_description, write_model
from nmt.progress import Reporter, Silent
from nmt.runs.derived_models import has_notes, replaceable_files
from nmt.runs.run import Run
from nmt.scoring.comparison import score_quietly
from nmt.storage.files import content_hash, file_hash
from nmt.storage.outputs import output_folder
from nmt.storage.tensors import read_notes
from nmt.text.lines import read_lines
from nmt.training.checkpoints import FEWEST_LINES_FOR_BLEU
from nmt.training.length_penalty import MOST_LINES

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
    greedy = {"beam": 1, "sampling": False, "mbr": None, "shortlist": False}
    of_average, of_best = (
        _bleu(Translator.load(model, reporter=Silent()), sources, references, run, **greedy)
        for model in (run.average, run.best)
    )
    if of_average >= of_best - LAG_OF_THE_AVERAGE:
        return run.average
    reporter.note(
        f"The student is made from {run.best}, whose validation BLEU is {of_best:.2f}. "
        f"The average reaches only {of_average:.2f}."
    )
    return run.best


def make_student(
    run: Run,
    model: ModelFolder,
    corpus: Corpus,
    search: SearchConfig,
    chosen: Mapping[str, Any],
    quantization: str,
    reporter: Reporter,
) -> None:
    """Write the run's `student` from `model`. `chosen` holds the user's search settings."""
    how = vars(search), sorted(chosen), vars(_bleu_alone(run)), quantization
    made_from = content_hash(file_hash(model.path / WEIGHTS), *how)
    notes: dict[str, Any]
    notes = {"as_of": run.weights_hash(), "student_of": made_from, "int8": quantization == "int8"}
    notes |= {"search": dict(chosen)} if chosen else {}
    if (earlier := _earlier_files(run.student)) and has_notes(run.student, notes):
        reporter.note(f"{run.student} is up to date.")
        return
    config, vocabulary = model.config, model.vocabulary
    weights = in_int8(read_weights(model)) if quantization == "int8" else read_weights(model)
    with output_folder(run.student, [model.path], earlier) as staging:
        write_model(staging, dataclasses.replace(config, search=search), vocabulary, weights, notes)
        reporter.note("Learning the student's shortlist.")
        learn_shortlist(ModelFolder(staging), corpus, staging / SHORTLIST, Silent())
        search = _validated_search(run, staging, corpus, search, chosen, reporter)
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


def _bleu(
    translator: Translator, sources: list[str], references: list[str], run: Run, **search: Any
) -> float:
    output = translator.translate(sources, nbest=1, **search)
    return score_quietly(output, references, _bleu_alone(run)).score


def _earlier_files(folder: Path) -> set[str]:
    refusal = f"{folder} is not a student that nmt wrote. Move it away."
    return replaceable_files(folder, "student_of", refusal)


def _validation_text(corpus: Corpus) -> tuple[list[str], list[str]]:
    """Return the first `MOST_LINES` sources and references of the validation sets."""
    sides = [corpus.files(split) for split in corpus.validation_sets]
    sources, references = (
        [line for files in sides for line in read_lines(files[side])][:MOST_LINES]
        for side in (0, 1)
    )
    return Segments(sources), references


def fastest_good_search(
    search: SearchConfig, chosen: Collection[str], bleu: Callable[[int, bool], float]
) -> SearchConfig:
    """Narrow the beam and add the shortlist, unless they are `chosen` or cost too much BLEU.

    `bleu` scores a beam with or without the shortlist. Nothing is timed, so a run always gives the
    same student.
    """
    beam, shortlist = search.beam, search.shortlist
    if "beam" not in chosen:
        widths = sorted({max(width, search.nbest) for width in BEAMS})
        enough = bleu(widths[-1], False) - COST_OF_A_NARROWER_BEAM
        beam = next(width for width in widths if bleu(width, False) >= enough)
    if "shortlist" not in chosen:
        shortlist = bleu(beam, True) >= bleu(beam, False) - COST_OF_THE_SHORTLIST
    return dataclasses.replace(search, beam=beam, shortlist=shortlist)


def _validated_search(
    run: Run,
    model: Path,
    corpus: Corpus,
    search: SearchConfig,
    chosen: Collection[str],
    reporter: Reporter,
) -> SearchConfig:
    """Pick the search on the validation text. Where that cannot be scored, take the fastest."""
    if search.draws_samples or search.mbr:
        return fastest_good_search(search, {*chosen, "beam"}, lambda *_: 0)
    sources, references = _validation_text(corpus)
    has_enough, scores = len(sources) >= FEWEST_LINES_FOR_BLEU, {}
    translator = Translator.load(model, reporter=Silent()) if has_enough else None

    def bleu(beam: int, shortlist: bool) -> float:
        if translator and (beam, shortlist) not in scores:
            settings = {"beam": beam, "shortlist": shortlist}
            scores[beam, shortlist] = _bleu(translator, sources, references, run, **settings)
        return scores.get((beam, shortlist), 0)

    search = fastest_good_search(search, chosen, bleu)
    picked = f"search.beam={search.beam} search.shortlist={str(search.shortlist).lower()}"
    if not has_enough:
        reporter.note(
            f"With under {FEWEST_LINES_FOR_BLEU} validation lines, the student gets {picked}."
        )
    elif scores:
        tried = ", ".join(
            f"{score:.2f} at beam {width}{' with the shortlist' if is_listed else ''}"
            for (width, is_listed), score in sorted(scores.items())
        )
        reporter.note(f"Picked {picked}. The validation BLEU is {tried}.")
    return search
