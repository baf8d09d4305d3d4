"""`generate` and `attention`: a trained model at work."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, Unpack, cast

from typing_extensions import TypeIs

from nmt import limits
from nmt.api.call import Call, Overrides
from nmt.api.shortlists import ensure_shortlist, shortlist_from
from nmt.config.overrides import combine
from nmt.config.resolve import Settings
from nmt.config.settings import Config
from nmt.config.validation import checked, section
from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.inference.attention import SentenceAttention, record_attention
from nmt.inference.attention_plots import write_all
from nmt.inference.bulk import BulkJob, translate_chunks, translate_to_file
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.output import fairseq_summary
from nmt.inference.segments import Input
from nmt.inference.translator import Translator
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.runs.run import KeptTranslations
from nmt.runtime.allocator import keep_freed_memory
from nmt.storage.files import Location, Paths
from nmt.storage.outputs import check_output_folder, is_ordinary_file, output_file
from nmt.storage.written import note_written, refuse_to_replace_work
from nmt.text.compression import SUFFIXES
from nmt.text.directions import Direction

Format = Literal["text", "jsonl", "fairseq"]
AttentionKind = Literal["encoder", "decoder", "cross"]

_SEARCH_FOR_ONE_SENTENCE = [
    f"search.{key}"
    for key in ("beam", "len", "stop", "max_len", "no_repeat", "sampling", "temp", "top_", "seed")
]


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


@dataclass(frozen=True)
class Generated:
    # Each line's best translation. They are not collected where a source of any length goes to
    # an output, and then this is None.
    translations: list[str] | None
    reference: Path | None = None  # The split's other side.
    kept: Path | None = None  # The copy in the run, which `score` finds.


def generate(
    source: Location | BinaryIO | None = None,
    *,
    output: Location | Writable | None = None,
    run: str | None = None,
    model: Paths = (),
    corpus: str | None = None,
    split: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    format: Format = "text",
    alignments: bool = False,
    glossary: Mapping[str, str] | Location | None = None,
    prefix_file: Location | None = None,
    encoding: str | None = None,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    devices: int = 1,
    tune_allocator: bool = False,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
    **search: Unpack[SearchOptions],
) -> Generated:
    """Translate a file or a binary stream line for line, or else a split of the corpus.

    From a file to a file, the same call continues a job that was interrupted. Several folders as
    `model` are an ensemble. A multilingual model needs `target_lang`, and may need `source_lang`.
    The other keywords are the `search.*` settings.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("corpus", name=corpus)
    call.given = combine(call.given, {"search": search})
    call.uses("search.", "corpus.name")
    format = checked("`format`", format, Format)
    compile = checked("`compile`", compile, bool)
    devices = checked("`devices`", devices, int, ge=1, le=limits.PROCESSES)
    if isinstance(source, list | tuple):
        raise NmtError("`source` is a file. For a list of sentences, use nmt.Translator.")
    # With a text to translate, a corpus can only be there to give the shortlist.
    has_corpus = "corpus.name" in call.given
    if source is not None and (split or (has_corpus and not call.given.get("search.shortlist"))):
        raise NmtError("Give `source`, or `split` and `corpus`, not both.")
    if alignments and format == "text":
        raise NmtError("`alignments` needs `format=jsonl` or `format=fairseq`.")
    if output is None and format != "text":
        raise NmtError(f"`format={format}` needs an `output` to write to.")
    chosen, models = call.choose_models(run, model)
    changes, prefixes = section(call.given, "search"), Path(prefix_file) if prefix_file else None
    trained = ModelLanguages.read(models[0])
    if source is None:
        chosen, prepared = call.choose_corpus_for(chosen)
        split = split or prepared.first_test_set
        prepared.check(split, call.reporter)
        direction, languages = call.choose_direction(
            prepared, split, models[0], source_lang, target_lang
        )
    else:
        languages = trained.choose(source_lang, target_lang, call.reporter)
    terms = None if glossary is None else Glossary.of(glossary, languages, call.reporter, encoding)
    prefixes_as = "prefix_file" if prefixes else None
    options = Options.checked(
        trained.config.search, changes, terms, alignments, prefixes_as, languages
    )
    job = BulkJob(models, options, device, devices, precision, format, compile)
    warn_of_idle_search(call, options)
    call.inputs += [source, glossary, prefixes]
    if tune_allocator:
        keep_freed_memory()
    if source is not None and has_corpus:
        call.choose_corpus()
        named = Corpus.open(call.workspace, call.given["corpus.name"])
        job = dataclasses.replace(job, shortlist=shortlist_from(call, models[0], named))
    ensure_shortlist(call, models, options, prepared if source is None else None)

    if source is not None:
        text = Input(Path(source) if _is_path(source) else source, encoding, prefixes)
        return Generated(_translate(call, job, text, output, collect=output is None))
    assert split
    source_file, reference = prepared.files(split, *direction)
    kept = KeptTranslations(chosen, prepared, split, direction) if chosen else None
    origin = kept.made_from(models[0]) if kept else {}  # Now, since training may replace the model.
    text = Input(source_file, encoding, prefixes, reference)
    call.inputs += [*prepared.all_files(), *prepared.original_files()]
    collect = bool(kept) or output is None or format == "fairseq"
    best = _translate(call, job, text, output, collect, prepared.bitext(split, direction).pairs)
    if not kept or best is None:
        return Generated(best, reference)
    extras = {"a glossary": terms, "prefixes": prefixes}
    how = {"model": models[0].name, "search": changes, "made_from": origin, "precision": precision}
    try:
        kept.store(best, how | {"with": [name for name, extra in extras.items() if extra]})
    except OSError as error:  # The copy only saves `score` some work.
        call.reporter.warn(f"No copy is kept in the run: {error.filename}: {error.strerror}.")
        return Generated(best, reference)
    call.reporter.note(f"Wrote {kept.path}.")
    return Generated(best, reference, kept.path)


def warn_of_idle_search(call: Call, options: Options) -> None:
    call.warn_of_idle(Settings(Config(search=options.search), []))
    if "glossary_beam" in options.given and not options.glossary:
        call.reporter.warn("search.glossary_beam has no effect, since there is no `glossary`.")


def translate_prepared(
    call: Call,
    model: Path,
    files: tuple[Path, Path],
    direction: Direction,
    search: Mapping[str, Any],
    device: str | None,
) -> list[str]:
    """Translate a split's source file, with a model that is known to have its direction."""
    trained = ModelLanguages.read(model)
    languages = trained.choose(*direction, call.reporter)
    options = Options.checked(trained.config.search, search, None, False, None, languages)
    ensure_shortlist(call, [model], options, None)
    text = Input(files[0], references=files[1])
    return _translate(call, BulkJob([model], options, device), text, None, collect=True) or []


def attention(
    source: str,
    *,
    target: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    run: str | None = None,
    model: Location | None = None,
    kinds: Sequence[AttentionKind] = (),
    layers: Sequence[int] = (),
    heads: Sequence[int] = (),
    focus: str | None = None,
    output: Location | None = None,
    device: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> SentenceAttention:
    """Draw a sentence's attention into the folder `output`, and return the weights.

    `kinds`, `layers` and `heads` narrow it. Layers and heads count from 1.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.uses(*(_SEARCH_FOR_ONE_SENTENCE if target is None else ()))
    kinds = checked("`kinds`", kinds, list[AttentionKind])
    chosen, models = call.choose_models(run, model or ())
    folder = Path(output or (chosen.folder if chosen else Path()) / "attention")
    check_output_folder(folder)
    translator = Translator.load(models, device=device, reporter=call.reporter)
    languages = translator.languages.choose(source_lang, target_lang, call.reporter)
    changes = section(call.given, "search") | {"shortlist": False}
    options = Options.checked(translator.search, changes, None, False, None, languages)
    everything = record_attention(translator, options, source, target)
    maps = [
        each.select(layers, heads) for each in everything.maps if not kinds or each.kind in kinds
    ]
    wanted = dataclasses.replace(everything, maps=maps)
    for path in write_all(wanted, focus, folder):
        call.reporter.note(f"Wrote {path}.")
    return wanted


def _is_path(value: object) -> TypeIs[Location]:
    return isinstance(value, str | os.PathLike)


def _spare_document(path: Path) -> None:
    from nmt.documents.file_formats import KINDS, format_by_name  # This import is slow.

    if (format := format_by_name(path.name)) not in (None, "text"):
        refuse_to_replace_work(path, KINDS[format].description)


def _translate(
    call: Call,
    job: BulkJob,
    text: Input,
    output: Location | Writable | None,
    collect: bool,
    total: int | None = None,
) -> list[str] | None:
    """If `collect`, return each line's best translation."""
    reporter, path = call.reporter, Path(output) if _is_path(output) else None
    if path:
        call.check_output(path)
        if path.exists():
            _spare_document(path)
        if path.suffix.lower() in SUFFIXES:
            reporter.warn(f"{path} will hold plain text. To compress it, pipe the output.")
    if text.is_typed and job.devices > 1:
        raise NmtError("`devices` is for large jobs, and cannot answer line by line.")
    ending = " Ctrl-D ends." if text.is_typed else ""
    languages, models = job.options.languages, " and ".join(map(str, job.models))
    into = f" into {languages.target}" if any(languages.leading) else ""
    reporter.note(f"Translating {text.name}{into} with {models}.{ending}")

    best: list[str] = []
    if path and is_ordinary_file(path) and text.is_on_disk and not collect:
        translate_to_file(job, text, path.resolve(), reporter)
    else:
        with output_file(path, call.inputs) if path else contextlib.nullcontext(output) as opened:
            stream = cast(Writable | None, opened)
            chunks = job.chunks(text, reporter)
            for translated in translate_chunks(job, chunks, reporter, total, quiet=text.is_typed):
                if stream:
                    stream.write(translated.formatted)
                if collect:
                    best += translated.best
            if stream and text.references and job.format == "fairseq":
                language, beam = job.options.languages.target, job.options.search.beam
                stream.write(fairseq_summary(best, text.references, language, beam))
    if path and is_ordinary_file(path):
        note_written(path, "generate", reporter)
        reporter.note(f"Wrote {path}.")
    return best if collect else None
