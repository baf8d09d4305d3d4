"""`translate` translates whole files and folders, and keeps their markup."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from nmt.api.call import Call
from nmt.api.document_models import DocumentModels
from nmt.api.plan import Plan, planned
from nmt.api.translating import SearchKeywords
from nmt.config.validation import checked
from nmt.documents.batch import Batch
from nmt.documents.file_formats import DocumentFormat, format_by_name
from nmt.documents.folders import Item, Links, items_of
from nmt.documents.pipeline import Checked
from nmt.documents.review_table import worst_first, writer_for
from nmt.documents.summary import report_sentences
from nmt.documents.translation_job import Untranslated
from nmt.documents.update import Setup
from nmt.errors import NmtError
from nmt.inference.options import Precision
from nmt.inference.translator import Translator
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.runtime.fair_share import fair_share_of_cores
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.outputs import check_output_folder
from nmt.storage.written import DocumentOutput


@dataclass(frozen=True)
class TranslatedFile:
    path: Path
    # These are new in this call, and the worst come first. Each has `place`, `source`,
    # `translation`, `flags`, `probability`, and `origin`, which is "model" or "memory".
    sentences: list[Checked]
    # This prose is still in the source language. Each piece has `place` and `reason`.
    untranslated: list[Untranslated] = field(default_factory=list)
    # This is true of a catalogue with somebody's work in it, which a later call only adds to.
    holds_work: bool = False
    files: list[Path] = field(default_factory=list)  # These are the translations at or in `path`.


@planned
def translate(
    file: Paths,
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
    memory: Paths = (),
    encoding: str | None = None,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    tune_allocator: bool = False,
    **search: Unpack[SearchKeywords],
) -> Plan[TranslatedFile]:
    """Translate a file, or files and folders into a folder, and keep all that is not text.

    An `output` that exists is brought up to date, and people's work in it stays. `memory` names
    files of pairs, whose exact matches win over the model. `review` names a table to write, with
    the new sentences worst first. A file that fails stops no other, and the error comes at the end.
    The other keywords are the `search.*` settings.
    """
    inputs, memories = as_paths(file), as_paths(memory)
    call = Call.for_search(**search).reading(glossary, *memories)
    call.uses("search.")
    format = checked("`format`", format, DocumentFormat | None)
    compile, force = checked("`compile`", compile, bool), checked("`force`", force, bool)
    trained, folders = call.open_models(run, model)
    load = functools.partial(Translator.of, folders, call.reporter, device, precision, compile)
    given = source_lang, target_lang
    models = DocumentModels(call, folders, load, given, glossary, memories, encoding)

    def carry_out() -> TranslatedFile:
        items, is_folder = _items(inputs, output, models.source_languages, format, review, call)
        table = _review_at(Path(review), items, force, call) if review else None
        links = functools.cache(lambda: Links(inputs, items))
        setup = Setup(
            models.for_file,
            models.memories_for if memories else None,
            models.fingerprint(precision),
            lambda page: links().anchors_for(page),
            format,
            encoding,
            force,
            bool(table),
            call.inputs,
            call.reporter,
        )
        if tune_allocator:
            keep_freed_memory()
        work = Batch(setup, Path(output) if is_folder else None)
        with with_tf32(), fair_share_of_cores():
            work.do(items)
        rows = work.rows()
        report_sentences(rows, models.glossaries, call.reporter)
        # A review of a call that had nothing new to translate lists the drafts as they stand.
        lists_all = bool(table) and not any(row.is_new for row in rows)
        if table and table.found and not rows and (work.has_merged or work.problems):
            call.reporter.note(f"No sentence is new, so {table.path} stays as it is.")
        elif table:
            table.write(writer_for(table.path)(work.records(lists_all)), "", call.reporter)
        work.raise_problems(len(items))
        rows = worst_first([row for row in rows if row.is_new or lists_all])
        return TranslatedFile(Path(output), rows, work.untranslated, work.holds_work, work.files)

    return Plan(lambda: call.settings_with(trained, folders[0]), carry_out)


def _items(
    inputs: Sequence[Path],
    output: Location,
    languages: Sequence[str],
    format: str | None,
    review: Location | None,
    call: Call,
) -> tuple[list[Item], bool]:
    """Return the files to work on, and whether `output` is a folder."""
    if not inputs:
        raise NmtError("Give a file or a folder to translate.")
    has_folders = any(each.is_dir() for each in inputs)
    if not (has_folders or inputs[1:] or Path(output).is_dir() or str(output).endswith(os.sep)):
        return [Item(inputs[0], Path(output))], False
    if format and has_folders:
        raise NmtError("`format` is for files that you name. In a folder, their names tell.")
    if format_by_name(Path(output).name) and not Path(output).is_dir():
        raise NmtError(f"{output} is a file's name, but there are several. Give `output` a folder.")
    check_output_folder(Path(output), call.inputs)
    return items_of(inputs, Path(output), languages, call.reporter, [*call.inputs, review]), True


def _review_at(path: Path, items: Sequence[Item], force: bool, call: Call) -> DocumentOutput:
    table = DocumentOutput.at(path, [*call.inputs, *(item.source for item in items)])
    writer_for(path)  # This refuses a wrong suffix before the work.
    if any(path.resolve() == item.output.resolve() for item in items):
        raise NmtError(f"{path} is both `output` and `review`. Choose another name for one.")
    if not force:
        table.check_replaceable()
    return table
