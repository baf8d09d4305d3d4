"""`align` turns documents and their translations into a table of sentence pairs."""

from pathlib import Path
from typing import Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.config.sections.corpus import CorpusConfig
from nmt.config.validation import checked
from nmt.errors import NmtError
from nmt.formats.terms import read_terms
from nmt.mining.bitext import Bitext, align_documents
from nmt.mining.collection import files_of
from nmt.mining.page import page_of
from nmt.mining.table import SUFFIXES, table_bytes
from nmt.storage.files import Location
from nmt.storage.outputs import is_ordinary_file, output_file
from nmt.storage.written import note_written, refuse_to_replace_work


@planned
def align(
    source: Location,
    target: Location,
    *,
    source_lang: str,
    target_lang: str,
    output: Location | None = None,
    report: Location | None = None,
    presplit: bool = False,
    encoder: Location | None = None,
    dictionary: Location | None = None,
    encoding: str | None = None,
    device: str | None = None,
    **common: Unpack[Common],
) -> Plan[Bitext]:
    """Pair the documents in two files or two folders, and align their sentences.

    `output` names a .tsv or .jsonl table to write, and `report` a page with the texts side by side.
    With `presplit`, each line is one sentence. `encoder` is a sentence encoder such as
    sentence-transformers/LaBSE, or a model folder of nmt's.
    """
    call = Call.of(**common)
    call.uses()
    presplit = checked("`presplit`", presplit, bool)
    roots, reporter = (Path(source), Path(target)), call.reporter
    table, page = (Path(each) if each else None for each in (output, report))

    def carry_out() -> Bitext:
        config = _config_for(source_lang, target_lang)
        if device and not encoder:
            reporter.warn("Without `encoder`, there is no use for `device`.")
        sources, targets = files_of(*roots, config.languages)
        reading = call.reading(*sources, *targets, dictionary)
        _check_outputs(reading, table, page)
        terms = read_terms(Path(dictionary), encoding, config, reporter) if dictionary else ()
        bitext = align_documents(
            *roots,
            config.languages,
            presplit=presplit,
            encoding=encoding,
            dictionary=[term[:2] for term in terms],
            encoder=encoder,
            device=device,
            reporter=reporter,
        )

        def write(path: Path, data: bytes) -> None:
            with output_file(path, reading.inputs) as stream:
                stream.write(data)
            note_written(path, "align", reporter)
            reporter.note(f"Wrote {path}.")

        if table:
            write(table, table_bytes(bitext.pairs, table.suffix.lower()))
        if page:
            write(page, page_of(bitext, config.languages).encode(errors="replace"))
        return bitext

    return Plan(call.new_settings, carry_out)


def _config_for(source_lang: str, target_lang: str) -> CorpusConfig:
    for name, code in (("`source_lang`", source_lang), ("`target_lang`", target_lang)):
        if not checked(name, code, str | None) or "," in code:
            raise NmtError(f"Give one language's code as {name}, such as en or pt-BR.")
    return CorpusConfig(None, source_lang, target_lang)


def _check_outputs(call: Call, table: Path | None, page: Path | None) -> None:
    for name, path, suffixes in (("output", table, SUFFIXES), ("report", page, (".html", ".htm"))):
        if path:
            call.check_output(path)
            if is_ordinary_file(path) and path.suffix.lower() not in suffixes:
                raise NmtError(f"{path} must end in {' or '.join(suffixes)}. Check `{name}`.")
            refuse_to_replace_work(path, "a file that was edited, or that nmt did not write")
