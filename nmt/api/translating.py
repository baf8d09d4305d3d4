"""`generate` translates text line for line, and `attention` draws one sentence's attention."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, Unpack, cast

from typing_extensions import TypeIs

from nmt import limits
from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.api.shortlists import ensure_shortlist, shortlist_from
from nmt.api.splits import Split, choose_corpus, choose_split
from nmt.api.translation_cache import CachedTranslation
from nmt.config.resolve import Settings
from nmt.config.settings import Config
from nmt.config.validation import checked, section
from nmt.data.factors import in_order
from nmt.errors import NmtError
from nmt.inference.attention import SentenceAttention, record_attention
from nmt.inference.attention_plots import write_all
from nmt.inference.bulk import BulkJob, translate_chunks, translate_to_file
from nmt.inference.glossary import Glossary
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.output import fairseq_summary
from nmt.inference.segments import Input
from nmt.inference.translator import Translator
from nmt.runtime.allocator import keep_freed_memory
from nmt.storage.files import Location, Paths
from nmt.storage.outputs import check_output_folder, is_ordinary_file, output_file
from nmt.storage.written import note_written, refuse_to_replace_work
from nmt.text.compression import SUFFIXES

Format = Literal["text", "jsonl", "fairseq"]
AttentionKind = Literal["encoder", "decoder", "cross"]

_SEARCH_FOR_ONE_SENTENCE = [
    f"search.{key}"
    for key in (
        *("beam", "len", "stop", "max_len", "no_repeat", "sampling", "temp", "top_", "seed"),
        *("min_len", "diverse_", "banned_words", "processors", "parts."),
    )
]


class SearchKeywords(Common, SearchOptions):
    """The functions that translate also take each `search.*` setting as a keyword."""


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


@dataclass(frozen=True)
class Generated:
    # This holds each line's best translation, or None if a source of any length went to an output.
    translations: list[str] | None
    reference: Path | None = None  # This file is the split's other side.
    kept: Path | None = None  # `score` finds this copy in the run.


@dataclass(frozen=True)
class _Generation:
    """A generation says what is translated, how, and where the result goes."""

    call: Call
    job: BulkJob
    text: Input
    output: Location | Writable | None
    split: Split | None = None  # The text is this split's source.
    cached: CachedTranslation | None = None

    def carry_out(self) -> Generated:
        call, job, split, cached = self.call, self.job, self.split, self.cached
        ensure_shortlist(call, job.models, job.options, split.corpus if split else None)
        if not split:
            return Generated(self._translate(collect=self.output is None))
        # The model is hashed beforehand, since training may replace it in the meantime.
        search = section(call.given, "search")
        entry: dict[str, Any] = {"made_from": cached.made_from(search)} if cached else {}
        collect = bool(cached) or self.output is None or job.format == "fairseq"
        best = self._translate(collect, split.corpus.bitext(split.name, split.direction).pairs)
        if not cached or best is None:
            return Generated(best, split.files[1])
        extras = {"a glossary": job.options.glossary, "prefixes": self.text.prefixes}
        entry |= {"search": search, "precision": job.precision}
        entry["with"] = [name for name, extra in extras.items() if extra]
        if kept := cached.store(best, entry, call.reporter):
            call.reporter.note(f"Wrote {kept}.")
        return Generated(best, split.files[1], kept)

    def _translate(self, collect: bool, total: int | None = None) -> list[str] | None:
        """Write the output, and return each line's best translation if `collect` is true."""
        job, text, output, reporter = self.job, self.text, self.output, self.call.reporter
        path, languages = Path(output) if _is_path(output) else None, job.options.languages
        into = f" into {languages.target}" if any(languages.leading) else ""
        ending = " Ctrl-D ends." if text.is_typed else ""
        models = " and ".join(map(str, job.models))
        reporter.note(f"Translating {text.name}{into} with {models}.{ending}")

        best: list[str] = []
        if path and is_ordinary_file(path) and text.is_on_disk and not collect:
            translate_to_file(job, text, path.resolve(), reporter)
        else:
            opening = (
                output_file(path, self.call.inputs) if path else contextlib.nullcontext(output)
            )
            with opening as opened:
                stream, chunks = cast(Writable | None, opened), job.chunks(text, reporter)
                for done in translate_chunks(job, chunks, reporter, total, quiet=text.is_typed):
                    if stream:
                        stream.write(done.formatted)
                    if collect:
                        best += done.best
                if stream and text.references and job.format == "fairseq":
                    beam = job.options.search.beam
                    stream.write(fairseq_summary(best, text.references, languages.target, beam))
        if path and is_ordinary_file(path):
            note_written(path, "generate", reporter)
            reporter.note(f"Wrote {path}.")
        return best if collect else None


@planned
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
    factors: Mapping[str, Location] | None = None,
    encoding: str | None = None,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    devices: int = 1,
    tune_allocator: bool = False,
    **search: Unpack[SearchKeywords],
) -> Plan[Generated]:
    """Translate a file or a binary stream line for line, or else a split of the corpus.

    From a file to a file, the same call continues a job that was interrupted. Several folders as
    `model` are an ensemble. A multilingual model needs `target_lang`, and may need `source_lang`.
    `factors` names a file of labels for each source factor that the model has. The other keywords
    are the `search.*` settings.
    """
    call = Call.for_search(**search).with_keywords("corpus", name=corpus)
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

    trained, models = call.open_models(run, model)
    first, prefixes = models[0], Path(prefix_file) if prefix_file else None
    labels = {name: Path(path) for name, path in (factors or {}).items()}
    call = call.reading(source, glossary, prefixes, *labels.values())
    given = source_lang, target_lang
    chosen = cached = None
    if source is None:
        own_run, prepared = choose_corpus(call, trained)
        chosen, languages = choose_split(prepared, split, first, given, call.reporter)
        cached = CachedTranslation.in_run(own_run, first, chosen) if own_run else None
        if labels:
            raise NmtError("`factors` goes with `source`. A split has its own, in its columns.")
        text = Input(chosen.files[0], encoding, prefixes, chosen.files[1], chosen.factors(first))
        call = call.reading(*prepared.all_files(), *prepared.original_files())
    else:
        languages = first.languages.choose(*given, call.reporter)
        files = in_order(first.config.tokens.factors, labels)
        text = Input(Path(source) if _is_path(source) else source, encoding, prefixes, None, files)
    terms = None if glossary is None else Glossary.of(glossary, languages, call.reporter, encoding)
    changes, prefixes_as = section(call.given, "search"), "prefix_file" if prefixes else None
    options = Options.checked(
        first.config.search, changes, languages, terms, alignments, prefixes_as
    )
    warn_of_idle_search(call, options)
    if _is_path(output):
        _check_output(call, Path(output))
    if text.is_typed and devices > 1:
        raise NmtError("`devices` is for large jobs, and cannot answer line by line.")

    def carry_out() -> Generated:
        if tune_allocator:
            keep_freed_memory()
        shortlist = shortlist_from(call, first) if has_corpus and not chosen else None
        job = BulkJob(
            models, options, device, devices, precision, format, compile, shortlist=shortlist
        )
        return _Generation(call, job, text, output, chosen, cached).carry_out()

    return Plan(lambda: call.settings_with(trained, first), carry_out)


def refresh(
    call: Call,
    cached: CachedTranslation,
    search: Mapping[str, Any],
    precision: Precision | None,
    device: str | None,
) -> Generated:
    """Make a cached translation, with a model that is known to have its direction."""
    model, split = cached.model, cached.split
    languages = model.languages.choose(*split.direction, call.reporter)
    options = Options.checked(model.config.search, search, languages)
    job = BulkJob([model], options, device, precision=precision)
    call = replace(call, given={f"search.{key}": value for key, value in search.items()})
    text = Input(split.files[0], references=split.files[1], factors=split.factors(model))
    return _Generation(call, job, text, None, split, cached).carry_out()


def warn_of_idle_search(call: Call, options: Options) -> None:
    call.warn_of_idle(Settings(Config(search=options.search), []))
    if "search.glossary_beam" in call.given and not options.glossary:
        call.reporter.warn("search.glossary_beam has no effect, since there is no `glossary`.")


@planned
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
    **common: Unpack[Common],
) -> Plan[SentenceAttention]:
    """Draw a sentence's attention into the folder `output`, and return the weights.

    `kinds`, `layers` and `heads` narrow the drawing. Layers and heads count from 1.
    """
    call = Call.of(**common)
    call.uses(*(_SEARCH_FOR_ONE_SENTENCE if target is None else ()))
    kinds = checked("`kinds`", kinds, list[AttentionKind])
    trained, (opened,) = call.open_models(run, model or ())
    folder = Path(output or (trained.folder if trained else Path()) / "attention")
    check_output_folder(folder)
    languages = opened.languages.choose(source_lang, target_lang, call.reporter)
    changes = section(call.given, "search") | {"shortlist": False}
    options = Options.checked(opened.config.search, changes, languages)

    def carry_out() -> SentenceAttention:
        translator = Translator.of([opened], call.reporter, device)
        found = record_attention(translator, options, source, target)
        maps = [
            each.select(layers, heads) for each in found.maps if not kinds or each.kind in kinds
        ]
        for path in write_all(wanted := replace(found, maps=maps), focus, folder):
            call.reporter.note(f"Wrote {path}.")
        return wanted

    return Plan(lambda: call.settings_with(trained, opened), carry_out)


def _is_path(value: object) -> TypeIs[Location]:
    return isinstance(value, str | os.PathLike)


def _check_output(call: Call, path: Path) -> None:
    call.check_output(path)
    if path.exists():
        from nmt.documents.file_formats import KINDS, format_by_name  # This import is slow.

        if (format := format_by_name(path.name)) not in (None, "text"):
            refuse_to_replace_work(path, KINDS[format].description)
    if path.suffix.lower() in SUFFIXES:
        call.reporter.warn(f"{path} will hold plain text. To compress it, pipe the output.")
