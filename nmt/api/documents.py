"""`translate` translates a whole file, and keeps its markup."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from nmt import limits
from nmt.api.call import Call
from nmt.api.plan import Plan, planned
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import SearchKeywords, warn_of_idle_search
from nmt.config.validation import checked, section
from nmt.documents.file_formats import KINDS, DocumentFormat, Kind, format_by_name, format_of
from nmt.documents.pipeline import Checked
from nmt.documents.review_table import worst_first, writer_for
from nmt.documents.summary import report
from nmt.documents.translation_job import CannotMergeError, Job, Untranslated
from nmt.documents.translator_adapter import TranslatorModel, check_usable
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options, Precision
from nmt.inference.translator import Translator
from nmt.model.folder import CONFIG, WEIGHTS, ModelFolder
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.runtime.fair_share import fair_share_of_cores
from nmt.storage.files import Location, Paths, content_hash, file_hash
from nmt.storage.written import DocumentOutput
from nmt.text.directions import Languages, listed, sources_of
from nmt.text.languages import spellings_of


@dataclass(frozen=True)
class TranslatedFile:
    path: Path
    # The worst come first. Each has `place`, `source`, `translation`, `flags` and `probability`.
    sentences: list[Checked]
    # This prose is still in the source language. Each piece has `place` and `reason`.
    untranslated: list[Untranslated] = field(default_factory=list)
    # This is true of a catalogue with somebody's work in it, which a later call only adds to.
    holds_work: bool = False


@planned
def translate(
    file: Location,
    *,
    output: Location,
    run: str | None = None,
    model: Paths = (),
    source_lang: str | None = None,
    target_lang: str | None = None,
    format: DocumentFormat | None = None,
    review: Location | None = None,
    force: bool = False,
    glossary: Mapping[str, str] | Location | None = None,
    encoding: str | None = None,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    tune_allocator: bool = False,
    **search: Unpack[SearchKeywords],
) -> Plan[TranslatedFile]:
    """Translate a catalogue, subtitles, a web page or a document, and keep all that is not text.

    A catalogue is merged into an `output` that exists. `review` names a table to write, with the
    sentences worst first. Any other file that nmt did not write as it stands is replaced only with
    `force`. The other keywords are the `search.*` settings.
    """
    call = Call.for_search(**search).reading(file, glossary)
    call.uses("search.")
    format = checked("`format`", format, DocumentFormat | None)
    compile = checked("`compile`", compile, bool)
    force = checked("`force`", force, bool)
    trained, models = call.open_models(run, model)
    first, changes, reporter = models[0], section(call.given, "search"), call.reporter
    check_usable(first.languages, list(changes))
    given, terms = (source_lang, target_lang), None

    def choose_model(stated_source: str | None, stated_target: str | None) -> TranslatorModel:
        nonlocal terms
        stated = stated_source, stated_target
        languages = _choose_languages(first.languages, given, stated, Path(file), reporter)
        if glossary is not None:
            terms = Glossary.of(glossary, languages, reporter, encoding)
        options = Options.checked(first.config.search, changes, languages, terms)
        warn_of_idle_search(call, options)
        ensure_shortlist(call, models, options)

        @functools.cache
        def load() -> Translator:
            into = f" into {languages.target}" if languages.target else ""
            reporter.note(f"Translating {file}{into} with {' and '.join(map(str, models))}.")
            return Translator.of(models, reporter, device, precision, compile)

        return TranslatorModel(load, options, reporter)

    def job_for(path: Location, data: bytes, encoding: str | None = None) -> Job:
        return Job(str(Path(path)), data, choose_model, reporter, encoding)

    def carry_out() -> TranslatedFile:
        document = DocumentOutput.at(Path(output), call.inputs)
        table = DocumentOutput.at(Path(review), call.inputs) if review else None
        write_review = writer_for(table.path) if table else None
        if table and table.path.resolve() == document.path.resolve():
            raise NmtError(f"{review} is both `output` and `review`. Choose another name for one.")
        data = _read(Path(file))
        kind = _kind_of(Path(file), data, format, document.path)
        if table and not force:
            table.check_replaceable()
        if not (force or kind.is_catalogue):
            document.check_replaceable()
        if tune_allocator:
            keep_freed_memory()

        job, made_with = job_for(file, data, encoding), ""
        if kind.is_catalogue:
            made_with = _fingerprint(Path(file), models, glossary, *given, precision, changes)
            # A catalogue that holds only nmt's own drafts is made afresh if they may now differ, or
            # if a review is to list them. Any other catalogue is merged.
            may_differ = force or table or document.made_with != made_with
            if document.found and not (document.is_replaceable and may_differ):
                job.existing = job_for(output, _read(document.path))
        with with_tf32(), fair_share_of_cores():
            try:
                translated = kind.translate(job)
            except CannotMergeError as error:
                if not (force or document.is_replaceable):
                    raise NmtError(
                        f"{file} cannot be merged into {output}, which is kept. {error} Choose "
                        "another `output`, or replace it with `force`."
                    ) from None
                translated = kind.translate(job := job_for(file, data, encoding))

        rows = worst_first(job.checked)
        holds_work = job.has_translations or bool(job.existing and not document.is_replaceable)
        report(job, terms, names_flagged=holds_work and not table)
        document.write(translated, None if holds_work else made_with, reporter)
        if table and table.found and job.existing and not rows:
            reporter.note(f"No sentence is new, so {table.path} stays as it is.")
        elif table and write_review:
            table.write(write_review(rows), "", reporter)
        return TranslatedFile(document.path, rows, job.untranslated, holds_work)

    return Plan(lambda: call.settings_with(trained, first), carry_out)


def _kind_of(file: Path, data: bytes, format: DocumentFormat | None, output: Path) -> Kind:
    format = format or format_of(str(file), data)
    if format_by_name(output.name) not in (None, format, format_by_name(file.name)):
        raise NmtError(
            f"{file} is {KINDS[format].description}, and stays one. Give `output` a name that "
            f"ends in {file.suffix or KINDS[format].suffixes[0]}."
        )
    return KINDS[format]


def _fingerprint(
    file: Path,
    models: Sequence[ModelFolder],
    glossary: Mapping[str, str] | Location | None,
    *rest: object,
) -> str:
    """Hash all that decides a catalogue's drafts, apart from its own text."""
    files = [model.path / name for model in models for name in (CONFIG, WEIGHTS)]
    if glossary is not None and not isinstance(glossary, Mapping):
        files, glossary = [*files, Path(glossary)], None
    hashes = [file_hash(each) for each in files if each.is_file()]
    return content_hash(str(file.resolve()), hashes, repr((glossary, rest)))


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        data = stream.read(limits.DOCUMENT_BYTES + 1)
    if len(data) > limits.DOCUMENT_BYTES:
        raise NmtError(
            f"{file} has over {limits.DOCUMENT_BYTES / 1e6:,.0f} MB. Divide it, or for sentences "
            "one a line, use `nmt generate`."
        )
    return data


def _choose_languages(
    trained: ModelLanguages,
    given: Languages,
    stated: Languages,
    file: Path,
    reporter: Reporter,
) -> ChosenLanguages:
    """Prefer the user's languages to those that the file states, and those to the model's."""
    source, target = (ours or theirs for ours, theirs in zip(given, stated, strict=True))
    try:
        # Only the user may ask for a source language that the model was not trained on.
        known = sources_of(trained.directions)
        if source and not given[0] and known and not spellings_of(source, known):
            raise NmtError(f"The model translates from {listed(known)}.")
        return trained.choose(source, target, reporter)
    except NmtError as error:
        if not _is_caused_by_the_file(error, trained, given):
            raise
        says = f"translates into {target}" if given[0] or not source else f"is in {source}"
        names = ["`source_lang`"] * (source != given[0]) + ["`target_lang`"] * (target != given[1])
        if len(names) > 1:
            says = f"translates from {source} into {target}"
        reason = re.sub(r" Check `\w+`\.$", "", str(error))
        raise NmtError(
            f"{file} says that it {says}. {reason} Choose a model that fits, or if the file is "
            f"wrong, overrule it with {' and '.join(names)}."
        ) from None


def _is_caused_by_the_file(error: NmtError, trained: ModelLanguages, given: Languages) -> bool:
    """Return false if the user's own languages, without the file's, get the same error."""
    try:
        trained.choose(*given, Silent())
    except NmtError as own:
        return str(own) != str(error)
    return True
