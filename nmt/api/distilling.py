"""`distill` turns a teacher and a corpus into a small, fast student."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from nmt import limits
from nmt.api.call import Call, Common
from nmt.api.data import ensure_prepared, prepare
from nmt.api.plan import Plan, planned
from nmt.api.pretrained import ensure_imported
from nmt.api.run_planning import SECTIONS_WITH_PARTS
from nmt.api.splits import Split, choose_split
from nmt.api.training import train
from nmt.config import defaults
from nmt.config.resolve import CorpusSize, Settings, for_new_run
from nmt.config.validation import checked, section
from nmt.corpus.prepared import Corpus, CorpusMemory
from nmt.distillation.comparison import Distillation, measure
from nmt.distillation.student import (
    average_or_best,
    earlier_choices,
    make_student,
    scoring_of,
)
from nmt.distillation.teacher_translations import TeacherText, check_monolingual, with_search
from nmt.errors import NmtError
from nmt.inference.bulk import BulkJob
from nmt.inference.options import Options, Precision
from nmt.inference.segments import Input
from nmt.model.folder import ModelFolder
from nmt.model.languages import ChosenLanguages
from nmt.progress import Silent
from nmt.runs.run import Run, run_around
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.devices import count_gpus
from nmt.storage.files import Location, Paths, as_paths, content_hash
from nmt.text.lines import read_lines
from nmt.training.average import average_run
from nmt.training.word_level_distillation import told_differently

StudentQuantization = Literal["float32", "int8"]

# This maps the model that nmt would pick for a corpus to the student for it.
_STUDENTS = {
    "transformer_tiny": "student_tiny",
    "transformer_small": "student_small",
    "transformer_base": "student_base",
}
_DISTILLED = "-distilled-"  # The name of a student's corpus has this before its fingerprint.


@planned
def distill(
    teacher: Paths,
    *,
    corpus: str | None = None,
    mono: Paths = (),
    run: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str | None = None,
    teacher_beam: int = defaults.TEACHER_BEAM,
    teacher_precision: Precision | None = None,
    word_level: bool = False,
    quantization: StudentQuantization | None = None,
    devices: int | None = None,
    mirror: Location | None = None,
    tune_allocator: bool = False,
    **common: Unpack[Common],
) -> Plan[Distillation]:
    """Train a small, fast student on a teacher's translations, and compare the two.

    `teacher` is a model folder or a Hub name, or several folders as an ensemble. `mono` names files
    of more text in the source language. `overrides` holds the student's settings and presets.
    `quantization` is float32 at first, and then stays as it was last given. The same call continues
    after an interruption.
    """
    call = Call.of(**common).with_keywords("corpus", name=corpus)
    call = call.with_keywords("train", devices=devices)
    teacher_beam = checked("`teacher_beam`", teacher_beam, int, ge=1, le=limits.HYPOTHESES)
    teacher_precision = checked("`teacher_precision`", teacher_precision, Precision | None)
    quantization = checked("`quantization`", quantization, StudentQuantization | None)
    word_level = checked("`word_level`", word_level, bool)
    if not as_paths(teacher):
        raise NmtError("Give a `teacher`: a model folder, or a name on the Hugging Face Hub.")
    call = _with_corpus(call)

    def with_teachers(folders: Sequence[Path]) -> Call:
        return call.with_settings(_of_word_level(call, folders) | call.given if word_level else {})

    def carry_out() -> Distillation:
        of_corpus, texts = call.for_corpus(call.corpus_name()), _monolingual_texts(mono, encoding)
        teachers = [ModelFolder(ensure_imported(call, os.fspath(t))) for t in as_paths(teacher)]
        original = ensure_prepared(of_corpus, mirror)
        split, languages = _choose_direction(call, original, teachers[0], source_lang, target_lang)
        if word_level and teachers[0].languages.placement:
            raise NmtError(told_differently(teachers[0].path))
        own = with_teachers([each.path for each in teachers])
        job = _job(teachers, languages, teacher_precision)
        student, parts = _plan_student(own, job, teacher_beam, split, texts, run)
        if tune_allocator:
            keep_freed_memory()
        distilled = _train_student(own, student, parts, tune_allocator)
        if not student.finished:
            return Distillation(student, distilled)
        _finish(own, distilled, student, quantization)
        return _compared(own, job, split, distilled, student)

    return Plan(lambda: _settings_without_its_corpus(with_teachers(as_paths(teacher))), carry_out)


def _with_corpus(call: Call) -> Call:
    for key in call.given:
        if key.startswith(("corpus.", "holdout.")) and key != "corpus.name":
            raise NmtError(f"distill takes a corpus as it is. Give {key} to `nmt prepare`.")
    last_used = call.workspace.last_used("corpus") or ""
    if "corpus.name" not in call.given and _DISTILLED in last_used:
        # A kill left the student's corpus as the last used, and the call must go on as it began.
        call = call.with_settings({"corpus.name": last_used.rpartition(_DISTILLED)[0]})
        call.reporter.note(f"Using the corpus {call.corpus_name()}.")
    return call.with_corpus()


def _plan_student(
    call: Call, teacher: BulkJob, beam: int, split: Split, texts: Sequence[Input], name: str | None
) -> tuple[Run, list[TeacherText]]:
    """Return the student's run, and the texts that the teacher is to translate for it."""
    # A mistake in the student's settings should show now, and not after the teacher's work.
    config, languages = _settings_without_its_corpus(call).config, teacher.options.languages
    Options.checked(config.search, section(call.given, "search"), languages)
    job = with_search(teacher, beam=beam, sampling=False, mbr=None, shortlist=False)
    processes = config.train.devices or max(1, count_gpus())
    job = dataclasses.replace(job, format="for_student", devices=processes)
    of_direction = f"-{split.direction}" if split.corpus.is_multilingual else ""
    run = Run(call.workspace.run_folder(name or f"{split.corpus.name}{of_direction}-student"))
    parts = _parts(call, job, split, texts, run)
    if run.has_weights and run.read_config().corpus.name != _name_of_corpus(call, parts):
        raise NmtError(
            f"The run {run.name} has learned from another teacher or other text, or with other "
            f"cleaning or subwords, in {run.read_config().corpus.name}. Give the command that "
            "began it, or give the new student another `run`."
        )
    return run, parts


def _monolingual_texts(mono: Paths, encoding: str | None) -> list[Input]:
    paths = list(dict.fromkeys(as_paths(mono)))
    if encoding and not paths:
        raise NmtError("`encoding` is that of the `mono` files, and there are none. Leave it out.")
    for path in paths:
        if not path.is_file():
            raise NmtError(f"`mono` must name a file of sentences, and {path} is none.")
    texts = [Input(path, encoding) for path in paths]
    for text in texts:
        check_monolingual(text)
    return texts


def _parts(
    call: Call, job: BulkJob, split: Split, texts: Sequence[Input], run: Run
) -> list[TeacherText]:
    """List the corpus, and then each text once, in an order that does not follow the user's."""
    corpus = split.corpus
    stored = CorpusMemory(call.workspace, corpus.name).settings.get("subwords.tags", [])
    tags = list(dict.fromkeys(filter(None, [*stored, corpus.source_tag])))

    def part(text: Input | None, split_sentences: bool | None) -> TeacherText:
        own = with_search(job, split_sentences=split_sentences)
        return TeacherText(own, corpus, split.direction, tags, text)

    def all_parts(split_sentences: bool | None) -> list[TeacherText]:
        by_folder = {each.folder: each for each in (part(text, split_sentences) for text in texts)}
        return [part(None, bool(of_teacher)), *(by_folder[folder] for folder in sorted(by_folder))]

    of_teacher = job.options.search.split_sentences
    # A student that began on whole lines of monolingual text goes on with them.
    whole = all_parts(bool(of_teacher))
    if run.has_weights and run.read_config().corpus.name == _name_of_corpus(call, whole):
        return whole
    return all_parts(call.given.get("search.split_sentences", of_teacher))


def _name_of_corpus(call: Call, parts: Sequence[TeacherText]) -> str:
    """Name a corpus by its text and its settings, since a corpus remembers those."""
    fingerprint = content_hash([part.folder.name for part in parts], _of_the_text(call))[:8]
    return f"{parts[0].corpus.name}{_DISTILLED}{fingerprint}"


def _of_the_text(call: Call) -> dict[str, Any]:
    """Pick the settings that the user gave for the student's corpus."""
    keys = sorted(key for key in call.given if key.startswith(("cleaning.", "subwords.")))
    return {key: call.given[key] for key in keys}


def _choose_direction(
    call: Call, corpus: Corpus, teacher: ModelFolder, source: str | None, target: str | None
) -> tuple[Split, ChosenLanguages]:
    if corpus.treebank:
        raise NmtError(f"{corpus.name} is a treebank, and distill is for translation models.")
    if not all(side.takes_raw_text for side in teacher.vocabulary):
        raise NmtError(f"{teacher} reads text that is already cut. Give a teacher of raw text.")
    split, languages = choose_split(corpus, "train", teacher, (source, target), call.reporter)
    for held_out in corpus.held_out_splits:
        corpus.check(held_out, call.reporter)
    if not teacher.languages.placement and not teacher.languages.translates(split.direction):
        raise NmtError(
            f"The teacher {teacher} does not translate {split.direction}. Name another `corpus`."
        )
    return split, languages


def _job(
    models: list[ModelFolder], languages: ChosenLanguages, precision: Precision | None
) -> BulkJob:
    config = dataclasses.replace(models[0].config.search, nbest=1)
    return BulkJob(models, Options(config, languages), precision=precision)


def _of_word_level(call: Call, teachers: Sequence[Path]) -> dict[str, Any]:
    for key in call.given:
        if key.startswith(("subwords.", "train.criterion", "train.teachers", "train.vocabulary")):
            raise NmtError(f"`word_level` decides {key}. Leave one of the two out.")
    folders = [str(each.absolute()) for each in teachers]
    return {
        "train.criterion": "distillation",
        "train.teachers": folders,
        "train.vocabulary_from": folders[0],
        "train.add_characters": False,
    }


def _overrides(call: Call, corpus: Corpus | None) -> dict[str, Any]:
    """Put what the user gave over the presets of a student for a corpus of this size."""
    given = {key: value for key, value in call.given.items() if key != "corpus.name"}
    if given.get("train.init_from"):
        return given
    usual = for_new_run({}, [], size=_size_of(call, corpus)).config.presets.model
    return {"presets.model": _STUDENTS[str(usual)], "presets.recipe": "student"} | given


def _size_of(call: Call, corpus: Corpus | None) -> CorpusSize | None:
    if not corpus:
        return None
    pairs = corpus.splits.get("train", 0) // len(corpus.directions)
    mixed = call.size_of(call.given.get("train.mix", {}))
    return CorpusSize(pairs + (mixed.pairs if mixed else 0), corpus.characters)


def _settings_without_its_corpus(call: Call) -> Settings:
    """Return the student's settings, as far as they are known before the teacher translates."""
    name = call.given.get("corpus.name")
    corpus = call.open_corpus() if name and call.has_corpus(name) else None
    settings = for_new_run(_overrides(call, corpus), call.config_dirs, size=_size_of(call, corpus))
    return call.with_parts(settings, SECTIONS_WITH_PARTS)


def _train_student(
    call: Call, run: Run, parts: Sequence[TeacherText], tune_allocator: bool
) -> Corpus:
    """Let the teacher translate, and train the student on the corpus that is made of that."""
    for part in parts:
        part.ensure_translated(call.reporter)
    try:
        corpus = _prepare(call, parts)
        _train(call, corpus, run, tune_allocator)
    finally:  # A later `train` without a corpus means the real one.
        call.workspace.mark_used("corpus", parts[0].corpus.name)
    return corpus


def _prepare(call: Call, parts: Sequence[TeacherText]) -> Corpus:
    """Make a corpus of the teacher's translations, with the original's held-out sets."""
    original, direction = parts[0].corpus, parts[0].direction
    settings = {
        "corpus.description": f"A model's translations, made from the corpus {original.name}.",
        "subwords.tags": list(parts[0].tags),
        "cleaning.compose_accents": original.cleaning.get("cleaning.compose_accents", False),
        "cleaning.drop_misaligned": False,
        "holdout.valid": 0,
        "holdout.test": 0,
    }
    held_out = parts[0].held_out_sets()
    return prepare(
        _name_of_corpus(call, parts),
        source_lang=direction.source,
        target_lang=direction.target,
        train=[part.prefix for part in parts],
        overrides=settings | held_out | _of_the_text(call),
        workdir=call.workspace.root,
        reporter=call.reporter,
    )


def _train(call: Call, corpus: Corpus, run: Run, tune_allocator: bool) -> None:
    overrides = _overrides(call, corpus)
    if run.has_weights:  # It keeps the presets that it began with.
        overrides = {key: value for key, value in overrides.items() if key in call.given}
    if run.has_weights and run.finished:  # Then these are only for the student's folder.
        overrides = {k: v for k, v in overrides.items() if not k.startswith("search.")}
    train(
        corpus.name,
        run=run.name,
        tune_allocator=tune_allocator,
        overrides=overrides,
        workdir=call.workspace.root,
        config_dirs=call.config_dirs,
        reporter=call.reporter,
    )


def _finish(call: Call, corpus: Corpus, run: Run, quantization: str | None) -> None:
    config = run.read_config().train
    # A fine-tuned run's best model has been validated, and an average might be worse.
    model = run.best if config.init_from and run.best.exists() else run.average
    if model == run.average:
        average_run(run, config.keep_last, False, model, call.reporter)
        model = average_or_best(run, corpus, call.reporter)
    stored_as, stored = earlier_choices(run)
    trained, given = ModelFolder(model), stored | section(call.given, "search")
    search = Options.checked(trained.config.search, given, ChosenLanguages()).search
    make_student(run, trained, corpus, search, given, quantization or stored_as, call.reporter)


def _compared(call: Call, teacher: BulkJob, text: Split, corpus: Corpus, run: Run) -> Distillation:
    name = next(iter([*corpus.test_sets, *corpus.validation_sets]), None)
    if not name:
        call.reporter.warn(
            f"{text.corpus.name} has no test or validation set to compare the two on."
        )
        return Distillation(run, corpus, run.student)
    call.reporter.note(f"Comparing teacher and student on the {name} split.")
    split, student = Split(text.corpus, name, text.direction), ModelFolder(run.student)
    for model in teacher.models:
        split.count_trained_on(run_around(model.path), call.reporter)
    sources, references = (list(read_lines(path)) for path in corpus.files(name))
    jobs = teacher, _job([student], student.languages.choose(*text.direction, Silent()), None)
    measured = (measure(job, sources, references, scoring_of(run)) for job in jobs)
    return Distillation(run, corpus, run.student, name, *measured)
