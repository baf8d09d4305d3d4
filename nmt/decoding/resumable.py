"""Write a long translation to a file, so that it continues where it stopped."""

import dataclasses
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nmt.decoding.bulk import Job, translate_chunks
from nmt.decoding.chunks import Chunk, Input
from nmt.errors import NmtError
from nmt.model.config import CONFIG, WEIGHTS, read_description
from nmt.progress import Reporter, counted
from nmt.storage import content_hash, file_hash, read_record, taking_turns, write_record


def translate_to_file(job: Job, text: Input, output: Path, reporter: Reporter) -> None:
    folder = output.with_name(f".{output.name}.partial")
    partial, journal = folder / "output", folder / "journal.json"
    fingerprint, chunks = _fingerprint(job, text), text.chunks(job.chunk_lines)
    with taking_turns(folder, reporter):
        lines = size = 0
        if journal.exists() and partial.exists():
            stored = read_record(journal)
            if stored["fingerprint"] == fingerprint and stored["bytes"] <= partial.stat().st_size:
                lines, size = stored["lines"], stored["bytes"]
                reporter.note(f"Continuing {output} after {counted(lines, 'line')}.")
            else:
                reporter.note(
                    f"The unfinished {output} had other text or settings: starting again."
                )
        try:
            with partial.open("ab") as stream:
                for translated in translate_chunks(
                    job, _after(chunks, lines), reporter, done=lines
                ):
                    stream.truncate(size)
                    lines, size = (
                        lines + len(translated.best),
                        size + stream.write(translated.formatted),
                    )
                    stream.flush()
                    os.fsync(stream.fileno())
                    write_record(
                        journal, {"fingerprint": fingerprint, "lines": lines, "bytes": size}
                    )
                stream.truncate(size)
        except NmtError:
            if not journal.exists():
                shutil.rmtree(folder, ignore_errors=True)
            raise
        partial.replace(output)
    shutil.rmtree(folder, ignore_errors=True)


def _fingerprint(job: Job, text: Input) -> str:
    """Of what decides the output. Devices and batch sizes may change when a job continues."""
    for model in job.models:
        read_description(model)
    models = [file_hash(model / name) for model in job.models for name in (CONFIG, WEIGHTS)]
    search = {
        key: value for key, value in job.search.items() if key not in ("batch_size", "max_tokens")
    }
    files = [file_hash(path) for path in (text.source, text.prefixes) if path]
    terms = job.glossary.targets if job.glossary else None
    return content_hash(
        models, search, files, text.encoding, terms, job.precision, job.aligning, job.format
    )


def _after(chunks: Iterable[Chunk], lines: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if (skip := max(0, lines + 1 - chunk.first_line)) < len(chunk.lines):
            rest = {k: v[skip:] for k, v in vars(chunk).items() if isinstance(v, Sequence)}
            yield dataclasses.replace(chunk, first_line=chunk.first_line + skip, **rest)
