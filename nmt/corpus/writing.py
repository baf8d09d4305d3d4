"""Write a corpus's splits, in a way that can continue after an interruption."""

import contextlib
import functools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.config import CleaningConfig
from nmt.corpus.cleaning import REASONS, reason_to_drop
from nmt.corpus.readers import Reader, Unparsed
from nmt.parallel import map_on_all_cores
from nmt.progress import Advance, Reporter
from nmt.storage import read_record, remove_leftovers, write_record
from nmt.text import encode_lines

EXAMPLES_PER_REASON = 5
_JOURNAL = "journal.json"


@dataclass(frozen=True)
class _Cleaned:
    sides: tuple[bytes, bytes]
    kept: int
    dropped: list[tuple[str, dict[str, Any]]]  # Each with its reason.


def _clean(cleaning: CleaningConfig | None, unparsed: Unparsed) -> _Cleaned:
    block = unparsed.parsed()
    if cleaning is None:
        sides = encode_lines(block.sources), encode_lines(block.targets)
        return _Cleaned(sides, len(block.sources), [])
    sources, targets, dropped = [], [], []
    for line, source, target in zip(block.lines, block.sources, block.targets, strict=True):
        if reason := reason_to_drop(source, target, cleaning):
            place = {"file": block.file, "line": line}
            dropped.append((reason, place | {"source": _sample(source), "target": _sample(target)}))
        else:
            sources.append(source.strip())
            targets.append(target.strip())
    return _Cleaned((encode_lines(sources), encode_lines(targets)), len(sources), dropped)


def _sample(text: str) -> str:
    return text[:200].encode(errors="replace").decode()


class SplitWriter:
    """Appends each input to its split. A journal records the inputs that are wholly on disk."""

    def __init__(self, folder: Path, languages: tuple[str, str], fingerprint: str) -> None:
        self.folder, self.languages = folder, languages
        journal = folder / _JOURNAL
        stored = read_record(journal) if journal.exists() else None
        if stored and stored["fingerprint"] == fingerprint:
            self._journal = dict(stored)
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        dropped = {reason: {"count": 0, "examples": []} for reason in REASONS}
        self._journal = {"fingerprint": fingerprint, "splits": {}, "dropped": dropped}

    @property
    def dropped(self) -> dict[str, Any]:
        return self._journal["dropped"]

    def write(
        self, split: str, readers: list[Reader], cleaning: CleaningConfig | None, reporter: Reporter
    ) -> int:
        """Return the number of pairs in the split."""
        state = self._journal["splits"].setdefault(
            split, {"inputs": 0, "pairs": 0, "bytes": [0, 0]}
        )
        if split == "train" and state["inputs"]:
            reporter.note(f"Continuing after {state['inputs']} of {len(readers)} inputs.")
        paths = [self.folder / f"{split}.{lang}" for lang in self.languages]
        with contextlib.ExitStack() as stack:
            streams = [stack.enter_context(path.open("ab")) for path in paths]
            for stream, size in zip(streams, state["bytes"], strict=True):
                stream.truncate(size)
            for reader in readers[state["inputs"] :]:
                with reporter.task(f"Reading {reader.files[0].name}", "pairs") as advance:
                    state["pairs"] += self._append(reader, cleaning, streams, advance)
                for stream in streams:
                    stream.flush()
                    os.fsync(stream.fileno())
                state["inputs"] += 1
                state["bytes"] = [path.stat().st_size for path in paths]
                write_record(self.folder / _JOURNAL, self._journal)
        return state["pairs"]

    def finish(self) -> None:
        remove_leftovers(self.folder)
        (self.folder / _JOURNAL).unlink()

    def _append(
        self, reader: Reader, cleaning: CleaningConfig | None, streams: list[Any], advance: Advance
    ) -> int:
        kept = 0
        for cleaned in map_on_all_cores(functools.partial(_clean, cleaning), reader.blocks()):
            for stream, data in zip(streams, cleaned.sides, strict=True):
                stream.write(data)
            for reason, example in cleaned.dropped:
                self.dropped[reason]["count"] += 1
                if len(examples := self.dropped[reason]["examples"]) < EXAMPLES_PER_REASON:
                    examples.append(example)
            kept += cleaned.kept
            advance(cleaned.kept + len(cleaned.dropped))
        return kept
