"""Translate a stream of any length, in input order, in this process or on several devices."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from nmt.config import SearchConfig
from nmt.decoding.chunks import Chunk
from nmt.decoding.glossary import Glossary
from nmt.decoding.lines import LineTranslator
from nmt.decoding.loading import load_line_translator
from nmt.decoding.output import FORMATS
from nmt.devices import pick_device
from nmt.errors import NmtError
from nmt.parallel import map_in_processes, usable_cores, worker_number
from nmt.progress import Advance, Reporter
from nmt.text import encode_lines


@dataclass(frozen=True)
class Job:
    """How to translate. It holds nothing that is loaded, so it can be sent to another process."""

    models: list[Path]
    search: Mapping[str, Any] = field(default_factory=dict)  # What differs from the model's own.
    device: str | None = None
    devices: int = 1
    precision: str = "float32"
    glossary: Glossary | None = None
    aligning: bool = False
    format: str = "text"
    tune_process: Callable[[], None] | None = None  # Called first in each worker.

    @property
    def chunk_lines(self) -> int:
        """Enough to sort into batches of similar length, and few enough to share out."""
        batch = self.search.get("batch_size", SearchConfig.batch_size)
        return max(1024, 8 * batch) if self.devices == 1 else max(256, 4 * batch)

    def load(self, reporter: Reporter) -> LineTranslator:
        plain = load_line_translator(
            self.models, self.device, self.search, reporter, self.precision
        )
        return dataclasses.replace(plain, glossary=self.glossary, aligning=self.aligning)


@dataclass(frozen=True)
class Translated:
    best: list[str]  # One for each line of a chunk.
    formatted: bytes


def translate_chunks(
    job: Job, chunks: Iterable[Chunk], reporter: Reporter, total: int | None = None, done: int = 0
) -> Iterator[Translated]:
    if job.devices == 1:
        translator = job.load(reporter)
        with reporter.task("Translating", "lines", total, done) as advance:
            for chunk in chunks:
                yield _translate(translator, job, chunk, advance)
        return
    if pick_device(job.device).index is not None:
        raise NmtError(f"--devices cannot go with --device {job.device}. Set CUDA_VISIBLE_DEVICES.")
    if pick_device(job.device).type == "cuda" and job.devices > torch.cuda.device_count():
        raise NmtError(
            f"--devices is {job.devices}, but {torch.cuda.device_count()} GPUs are visible."
        )
    with reporter.task("Translating", "lines", total, done) as advance:
        for translated, warnings in map_in_processes(_Worker(job), chunks, job.devices):
            for warning in warnings:
                reporter.warn(warning)
            advance(len(translated.best))
            yield translated


def _translate(
    translator: LineTranslator, job: Job, chunk: Chunk, advance: Advance | None
) -> Translated:
    results = translator.translate_chunk(chunk, advance)
    formatted = encode_lines(FORMATS[job.format](translator, chunk, results))
    return Translated([alternatives[0].text for alternatives in results], formatted)


class _Worker(Reporter):
    """Each process gets a copy, which loads the models once and passes its warnings back."""

    def __init__(self, job: Job) -> None:
        self.job, self.warnings = job, list[str]()

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    @functools.cached_property
    def translator(self) -> LineTranslator:
        job = self.job
        if job.tune_process:
            job.tune_process()
        torch.set_num_threads(max(1, usable_cores() // job.devices))
        if pick_device(job.device).type == "cuda":
            job = dataclasses.replace(job, device=f"cuda:{worker_number()}")
        return job.load(self)

    def __call__(self, chunk: Chunk) -> tuple[Translated, list[str]]:
        self.warnings = []
        return _translate(self.translator, self.job, chunk, None), self.warnings
