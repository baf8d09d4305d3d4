"""`translate`: a whole file, with its markup."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from nmt import limits
from nmt.api.call import Call, Overrides
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import warn_of_idle_search
from nmt.config.overrides import combine
from nmt.config.validation import checked, section
from nmt.documents.file_formats import KINDS, DocumentFormat, format_by_name, format_of
from nmt.documents.pipeline import Checked
from nmt.documents.review_table import worst_first, writer_for
from nmt.documents.summary import report
from nmt.documents.translation_job import CannotMergeError, Job, Languages, Untranslated
from nmt.documents.translator_adapter import TranslatorModel, check_usable
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.translator import Translator
from nmt.model.config import CONFIG, WEIGHTS
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.runtime.fair_share import fair_share_of_cores
from nmt.storage.files import Location, Paths, content_hash, file_hash
from nmt.storage.written import DocumentOutput
from nmt.text.directions import listed, sources_of
from nmt.text.languages import spellings_of


@dataclass(frozen=True)
class TranslatedFile:
    path: Path
    # Each has `place`, `source`, `translation`, `flags` and `probability`. The worst are first.
    sentences: list[Checked]
    # The prose that is still in the source language. Each has `place` and `reason`.
    untranslated: list[Untranslated] = field(default_factory=list)
    # Whether it is a catalogue with somebody's work in it, which a later call will only add to.
    holds_work: bool = False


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
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
    **search: Unpack[SearchOptions],
) -> TranslatedFile:
    """Translate a catalogue, subtitles, a web page or a document, and keep all that is not text.

    A catalogue is merged into an `output` that exists. `review` names a table to write, with the
    sentences worst first. Any other file that nmt did not write as it stands is replaced only with
    `force`. The other keywords are the `search.*` settings.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.given = combine(call.given, {"search": search})
    call.uses("search.")
    format = checked("`format`", format, DocumentFormat | None)
    compile = checked("`compile`", compile, bool)
    force = checked("`force`", force, bool)
    _, models = call.choose_models(run, model)
    trained, changes = ModelLanguages.read(models[0]), section(call.given, "search")
    check_usable(trained, list(changes))

    file, output = Path(file), Path(output)
    call.inputs += [file, glossary]
    document = DocumentOutput.at(output, call.inputs)
    table = DocumentOutput.at(Path(review), call.inputs) if review else None
    write_review = writer_for(table.path) if table else None
    if table and table.path.resolve() == output.resolve():
        raise NmtError(f"{review} is both `output` and `review`. Choose another name for one.")
    data = _read(file)
    format = format or format_of(str(file), data)
    if format_by_name(output.name) not in (None, format, format_by_name(file.name)):
        raise NmtError(
            f"{file} is {KINDS[format].description}, and stays one. Give `output` a name that "
            f"ends in {file.suffix or KINDS[format].suffixes[0]}."
        )
    kind = KINDS[format]
    if table and not force:
        table.check_replaceable()
    if not (force or kind.is_catalogue):
        document.check_replaceable()
    if tune_allocator:
        keep_freed_memory()
    terms: Glossary | None = None

    def choose_model(stated_source: str | None, stated_target: str | None) -> TranslatorModel:
        nonlocal terms
        given, stated = (source_lang, target_lang), (stated_source, stated_target)
        languages = _choose_languages(trained, given, stated, file, call.reporter)
        if glossary is not None:
            terms = Glossary.of(glossary, languages, call.reporter, encoding)
        options = Options.checked(trained.config.search, changes, terms, False, None, languages)
        warn_of_idle_search(call, options)
        ensure_shortlist(call, models, options, None)

        @functools.cache
        def load() -> Translator:
            into = f" into {languages.target}" if languages.target else ""
            call.reporter.note(f"Translating {file}{into} with {' and '.join(map(str, models))}.")
            return Translator.load(
                models, device=device, precision=precision, compile=compile, reporter=call.reporter
            )

        return TranslatorModel(load, options, call.reporter)

    def job_for(path: Path, data: bytes, encoding: str | None = None) -> Job:
        return Job(str(path), data, choose_model, call.reporter, encoding)

    job, made_with = job_for(file, data, encoding), ""
    if kind.is_catalogue:
        made_with = _fingerprint(
            file, models, glossary, source_lang, target_lang, precision, changes
        )
        # A catalogue that holds only nmt's own drafts is made afresh if they may now differ, or
        # if a review is to list them. Any other catalogue is merged.
        is_redone = document.is_replaceable and (force or table or document.made_with != made_with)
        if document.found and not is_redone:
            job.existing = job_for(output, _read(output))
    with with_tf32(), fair_share_of_cores():
        try:
            translated = kind.translate(job)
        except CannotMergeError as error:
            if not (force or document.is_replaceable):
                raise NmtError(
                    f"{file} cannot be merged into {output}, which is kept. {error} Choose another "
                    "`output`, or replace it with `force`."
                ) from None
            translated = kind.translate(job := job_for(file, data, encoding))

    rows = worst_first(job.checked)
    holds_work = job.has_translations or bool(job.existing and not document.is_replaceable)
    report(job, terms, names_flagged=holds_work and not table)
    document.write(translated, None if holds_work else made_with, call.reporter)
    if table and table.found and job.existing and not rows:
        call.reporter.note(f"No sentence is new, so {table.path} stays as it is.")
    elif table and write_review:
        table.write(write_review(rows), "", call.reporter)
    return TranslatedFile(output, rows, job.untranslated, holds_work)


def _fingerprint(
    file: Path, models: Sequence[Path], glossary: Mapping[str, str] | Location | None, *rest: object
) -> str:
    """A hash of all that decides a catalogue's drafts, apart from its own text."""
    files = [model / name for model in models for name in (CONFIG, WEIGHTS)]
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
    """What the user gave beats what the file states, which beats the model's default."""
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
    """It is not if the user's own languages, without the file's, get the same error."""
    try:
        trained.choose(*given, Silent())
    except NmtError as own:
        return str(own) != str(error)
    return True
