"""Translate a stream of any length, in input order, in this process or on several devices."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nmt.config.sections.search import SearchConfig
from nmt.errors import NmtError
from nmt.inference.chunk_translator import summarise_warnings
from nmt.inference.options import Options, Precision
from nmt.inference.output import FORMATS
from nmt.inference.reranking import hashes_of_models, hashes_of_plugins
from nmt.inference.segments import BY_LINE, Chunk, Input
from nmt.inference.translator import Translator
from nmt.model.folder import CONFIG, WEIGHTS, ModelFolder
from nmt.model.quantisation import stored_precision
from nmt.model.shortlist import Shortlists
from nmt.progress import Advance, Reporter, Silent, counted
from nmt.runtime.allocator import keep_freed_memory, without_garbage_collection
from nmt.runtime.backend_flags import with_tf32
from nmt.runtime.devices import pick_device
from nmt.runtime.fair_share import fair_share_of_cores
from nmt.runtime.processes import map_in_processes, usable_cores, worker_number
from nmt.storage.files import content_hash, file_hash, move_into_place, taking_turns
from nmt.storage.records import Journal
from nmt.text.lines import encode_lines

# At their defaults these settings stay out of a fingerprint, so that an upgrade redoes no job.
_OPTIONAL = (
    *("min_len", "diverse_beam_groups", "diverse_beam_strength"),
    *("banned_words", "processors", "parts"),
    *("mbr_metric", "rerank", "rerank_weights", "own_weight", "metric_settings"),
)


@dataclass(frozen=True)
class BulkJob:
    """A job says how to translate. It holds nothing loaded, so it can go to another process."""

    models: list[ModelFolder]
    options: Options
    device: str | None = None
    devices: int = 1
    precision: Precision | None = None
    format: str = "text"
    compile: bool = False
    warns_of_lines: bool = True
    shortlist: Path | None = None  # This file takes the place of the models' own shortlist.

    @property
    def chunk_lines(self) -> int:
        """Return a chunk size large enough to sort by length, and small enough to share out."""
        batch = self.options.search.batch_size
        if pick_device(self.device).type == "cuda" and not batch:
            return 16384
        return max(4096, 8 * (batch or 0)) if self.devices == 1 else max(1024, 4 * (batch or 0))

    def chunks(self, text: Input, reporter: Reporter) -> Iterator[Chunk]:
        """Yield the text's chunks, joined into larger ones if a GPU translates a file.

        A file is read in blocks of a few thousand lines at most, too few to keep a GPU busy.
        """
        chunks = text.chunks(self.chunk_lines, reporter)
        if text.is_on_disk and pick_device(self.device).type == "cuda":
            return join_chunks(chunks, self.chunk_lines)
        return chunks


@dataclass(frozen=True)
class Translated:
    best: list[str]  # This has the best translation of each line of the chunk.
    formatted: bytes
    warnings: list[str]
    terms: set[str]  # The chunk has these source terms of the glossary.


class _Worker(Reporter):
    """A worker translates chunks and collects warnings. It loads the models once per process."""

    def __init__(self, job: BulkJob, caller: Reporter) -> None:
        super().__init__()
        self.job, self.caller, self.warnings = job, caller, list[str]()

    def note(self, message: str) -> None:
        self.caller.note(message)

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    @functools.cached_property
    @with_tf32()
    def translator(self) -> Translator:
        job, device = self.job, self.job.device
        if job.devices > 1:  # The process is then nmt's own worker, so its settings may change.
            keep_freed_memory()
            torch.set_num_threads(max(1, usable_cores() // job.devices))
            if pick_device(device).type == "cuda":
                device = f"cuda:{worker_number()}"
        translator = Translator.of(job.models, self, device, job.precision, job.compile)
        if job.shortlist:
            shortlists = Shortlists.read(job.shortlist, translator.vocabulary)
            return dataclasses.replace(translator, shortlists=shortlists)
        return translator

    @with_tf32()
    @fair_share_of_cores()
    @without_garbage_collection()
    def __call__(self, chunk: Chunk, advance: Advance | None = None) -> Translated:
        options = self.job.options
        if self.job.format == "fairseq":  # Scripts expect fairseq's own lines.
            chunk = dataclasses.replace(chunk, is_test_set=True)
        results = self.translator.translate_chunk(chunk, options, advance)
        lines = FORMATS[self.job.format](chunk, results, options, self.translator.vocabulary)
        warnings, self.warnings = self.warnings, []
        if self.job.warns_of_lines:
            warnings += summarise_warnings(chunk, options, results)
        best, terms = [each[0].text for each in results], set[str]()
        if options.glossary:
            terms.update(*map(options.glossary.matches, chunk.lines))
        return Translated(best, encode_lines(lines), warnings, terms)


def translate_chunks(
    job: BulkJob,
    chunks: Iterable[Chunk],
    reporter: Reporter,
    total: int | None = None,
    done: int = 0,
    quiet: bool = False,
) -> Iterator[Translated]:
    """Yield each chunk's translation, in order. `quiet` hides the progress while someone types."""
    worker = _Worker(job, reporter if job.devices == 1 else Silent())
    device, terms = pick_device(job.device), set[str]()
    if job.devices == 1:
        _ = worker.translator  # The models load here, so that the first line need not wait.
    elif device.index is not None:
        raise NmtError(f"`devices` cannot go with `device={job.device}`. Set CUDA_VISIBLE_DEVICES.")
    elif device.type == "cuda" and job.devices > torch.cuda.device_count():
        raise NmtError(
            f"`devices` is {job.devices}, but {torch.cuda.device_count()} GPUs are visible."
        )
    with (Silent() if quiet else reporter).task("Translating", "lines", total, done) as advance:
        results: Iterator[Translated] = (worker(chunk, advance) for chunk in chunks)
        if job.devices > 1:
            results = map_in_processes(worker, chunks, job.devices)
        for translated in results:
            if job.devices > 1:
                advance(len(translated.best))
            for warning in translated.warnings:
                reporter.warn(warning)
            terms |= translated.terms
            yield translated
    if glossary := job.options.glossary:
        since = f"After line {done:,}: " if done else ""
        reporter.note(since + glossary.describe_use(terms))


def translate_to_file(job: BulkJob, text: Input, output: Path, reporter: Reporter) -> None:
    """Translate into `output`. After an interruption, the same call continues where it stopped."""
    folder = output.with_name(f".{output.name}.partial")
    fingerprint = fingerprint_of(job, text.files, text.encoding)
    chunks = job.chunks(text, reporter)
    with taking_turns(folder, reporter):
        folder.chmod(0o700)  # The output may be meant to be private.
        journal = Journal(folder, fingerprint)
        if lines := journal.state.get("lines", 0):
            reporter.note(f"Continuing {output} after {counted(lines, 'line')}.")
        elif journal.exists():
            reporter.note(f"The unfinished {output} had other text or settings: starting again.")
        try:
            for translated in translate_chunks(job, _after(chunks, lines), reporter, done=lines):
                journal.append({"output": translated.formatted})
                journal.state["lines"] = lines = lines + len(translated.best)
                journal.commit()
        except NmtError:
            if not journal.exists():
                journal.discard()
            raise
        journal.append({"output": b""})  # The input may have had no lines.
        move_into_place(folder / "output", output)
    journal.discard()


def fingerprint_of(job: BulkJob, texts: list[Path], encoding: str | None) -> str:
    """Hash what decides the output. Devices and batch sizes may change when a job continues."""
    files = [model.path / name for model in job.models for name in (CONFIG, WEIGHTS)] + texts
    options = job.options
    search = vars(dataclasses.replace(options.search, batch_size=1, max_tokens=1))
    if search.pop("shortlist"):
        files += filter(
            None, [job.shortlist] if job.shortlist else (m.shortlist for m in job.models)
        )
    for key in _OPTIONAL:
        if search[key] == getattr(SearchConfig(), key):
            del search[key]
    # The default counts as the earlier default does, for the same reason.
    search["split_sentences"] = {None: False, False: "never", True: True}[search["split_sentences"]]
    terms = options.glossary.targets if options.glossary else None
    precision = job.precision or stored_precision(job.models, pick_device(job.device))
    how = [search, terms, options.alignments, encoding, precision, job.format]
    languages = [options.languages[:3]] if any(options.languages.leading) else []
    how += hashes_of_models(options.search.rerank)
    plugins = hashes_of_plugins(vars(options.search)).values()
    return content_hash(list(map(file_hash, files)), how, *languages, *plugins)


def join_chunks(chunks: Iterable[Chunk], most_lines: int) -> Iterator[Chunk]:
    """Join neighbouring chunks for as long as they fit into `most_lines`."""
    so_far: Chunk | None = None
    for chunk in chunks:
        if so_far and len(so_far.lines) + len(chunk.lines) <= most_lines:
            names = [name for name in BY_LINE if getattr(chunk, name) is not None]
            both: Any = {name: [*getattr(so_far, name), *getattr(chunk, name)] for name in names}
            so_far = dataclasses.replace(so_far, **both)
            continue
        if so_far:
            yield so_far
        so_far = chunk
    if so_far:
        yield so_far


def _after(chunks: Iterable[Chunk], lines: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if (skip := max(0, lines + 1 - chunk.first_line)) < len(chunk.lines):
            yield chunk.without_first(skip)
