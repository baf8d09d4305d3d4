"""`translate`: a whole file, with its markup."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from nmt import limits
from nmt.api.call import Call, Overrides
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import warn_of_idle_search
from nmt.config.overrides import combine
from nmt.config.validation import checked, section
from nmt.documents.job import Job
from nmt.documents.kinds import KINDS, DocumentFormat, format_by_name, format_of
from nmt.documents.model import TranslatorModel, check_usable
from nmt.documents.review import summary_of, worst_first, writer_for
from nmt.documents.units import Checked
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.translator import Translator
from nmt.model.fair_share import fair_share_of_cores
from nmt.model.kernel_choice import with_tf32
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.parallel import keep_freed_memory
from nmt.progress import Reporter, counted
from nmt.storage.files import Location, Paths
from nmt.storage.outputs import check_output, output_file


@dataclass(frozen=True)
class TranslatedFile:
    path: Path
    # Each has `place`, `source`, `translation`, `flags` and `probability`. The worst are first.
    sentences: list[Checked]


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

    `review` names a table to write, with the sentences worst first. The other keywords are the
    `search.*` settings.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.given = combine(call.given, {"search": search})
    call.uses("search.")
    format = checked("`format`", format, DocumentFormat | None)
    compile = checked("`compile`", compile, bool)
    _, models = call.choose_models(run, model)
    trained, changes = ModelLanguages.read(models[0]), section(call.given, "search")
    check_usable(trained, list(changes))

    file, output, table = Path(file), Path(output), Path(review) if review else None
    call.inputs += [file, glossary]
    check_output(output, call.inputs)
    write_review = writer_for(table) if table else None
    if table:
        check_output(table, call.inputs)
        if table.resolve() == output.resolve():
            raise NmtError(f"{table} is both `output` and `review`. Choose another name for one.")
    data = _read(file)
    format = format or format_of(str(file), data)
    if format_by_name(output.name) not in (None, format, format_by_name(file.name)):
        raise NmtError(
            f"{file} is {KINDS[format].description}, and stays one. Give `output` a name that "
            f"ends in {file.suffix or KINDS[format].suffixes[0]}."
        )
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

    job = Job(str(file), data, choose_model, call.reporter, encoding)
    with with_tf32(), fair_share_of_cores():
        translated = KINDS[format].translate(job)
    rows = worst_first(job.checked)
    _report(job, terms, call.reporter)
    contents = [
        (output, translated),
        *([(table, write_review(rows))] if table and write_review else []),
    ]
    for path, content in contents:
        with output_file(path, call.inputs) as stream:
            stream.write(content)
        call.reporter.note(f"Wrote {path}.")
    return TranslatedFile(output, rows)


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
    given: tuple[str | None, str | None],
    stated: tuple[str | None, str | None],
    file: Path,
    reporter: Reporter,
) -> ChosenLanguages:
    """What the user gave beats what the file states, which beats the model's default."""
    source, target = (ours or theirs for ours, theirs in zip(given, stated, strict=True))
    try:
        return trained.choose(source, target, reporter)
    except NmtError as error:
        if (source, target) == given:
            raise
        says = [f"{way} {code}" for way, code in zip(("from", "into"), stated, strict=True) if code]
        raise NmtError(
            f"{file} says that it translates {' '.join(says)}. {error} To overrule the file, give "
            "`source_lang` and `target_lang`."
        ) from None


def _report(job: Job, glossary: Glossary | None, reporter: Reporter) -> None:
    if job.kept:
        reporter.note(f"Kept {counted(job.kept, 'translation')} that {job.name} already had.")
    if job.copies >= job.kept > 1:
        reporter.warn(
            f"Each of them is a copy of its source. To have them translated, remove the targets "
            f'from {job.name}, or give them state="new".'
        )
    if not (job.checked or job.kept):
        reporter.warn(f"{job.name} has no text to translate.")
    if job.checked:
        reporter.note(summary_of(job.checked))
    if glossary:
        used = {term for row in job.checked for term in glossary.matches(row.source)}
        reporter.note(glossary.describe_use(used))
