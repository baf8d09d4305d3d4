"""Write a corpus's splits, in a way that can continue after an interruption."""

import contextlib
import functools
import json
import os
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from nmt.config import Config
from nmt.corpus.cleaning import REASONS, compose, is_encodable
from nmt.corpus.diagnosis import Glimpse, diagnose
from nmt.corpus.formats.reader import Block, Reader
from nmt.corpus.prepared import DROPPED
from nmt.corpus.sieve import FACTS, Repeats, sift
from nmt.errors import NmtError
from nmt.parallel import map_on_all_cores
from nmt.progress import Advance, Reporter, counted
from nmt.storage import read_record, remove_leftovers, write_record
from nmt.text import encode_lines, read_file_blocks

EXAMPLES_PER_REASON = 5
_INPUTS_LISTED = 20
_JOURNAL = "journal.json"
_FACTS = "facts.bin"


class SplitWriter:
    """Appends each input to its split. A journal records the inputs that are wholly on disk.

    Held-out splits must be written before the training split, which is cleaned against them.
    """

    def __init__(self, folder: Path, config: Config, fingerprint: str) -> None:
        self.folder, self.languages, self.cleaning = (
            folder,
            config.corpus.languages,
            config.cleaning,
        )
        self.tag = f"{config.corpus.source_tag} " if config.corpus.source_tag else ""
        stored = read_record(folder / _JOURNAL) if (folder / _JOURNAL).exists() else None
        self._journal: dict[str, Any]
        if stored and stored["fingerprint"] == fingerprint and "findings" in stored:
            self._journal = dict(stored)
        else:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            dropped = {reason: {"count": 0, "examples": []} for reason in REASONS}
            findings = {"dropped": dropped, "skipped": {}, "changed": {}, "warnings": []}
            self._journal = {"fingerprint": fingerprint, "splits": {}, "bytes": {}}
            self._journal["findings"] = findings
        for path in folder.iterdir():
            if path.name != _JOURNAL:
                os.truncate(path, self._journal["bytes"].get(path.name, 0))
        self._repeats = Repeats(self.cleaning)
        self._repeats.seen.add(self.facts()["pair"])

    @property
    def findings(self) -> dict[str, Any]:
        """What was dropped from training, skipped in other splits, changed, and found suspect."""
        return self._journal["findings"]

    def facts(self) -> NDArray[np.void]:
        """About each training pair written so far."""
        path = self.folder / _FACTS
        return np.fromfile(path, FACTS) if path.exists() else np.zeros(0, FACTS)

    def write(self, split: str, readers: list[Reader], reporter: Reporter) -> int:
        """Return the number of pairs in the split."""
        state = self._journal["splits"].setdefault(split, {"inputs": 0, "pairs": 0})
        if split == "train" and state["inputs"]:
            reporter.note(f"Continuing after {state['inputs']} of {len(readers)} inputs.")
        names = [*(f"{split}.{lang}" for lang in self.languages), DROPPED, _FACTS]
        append = self._append_cleaned if split == "train" else self._append_held_out
        with contextlib.ExitStack() as stack:
            streams: list[Any] = [stack.enter_context((self.folder / n).open("ab")) for n in names]
            for reader in readers[state["inputs"] :]:
                glimpse = Glimpse()
                with reporter.task(f"Reading {reader.files[0].name}", "pairs") as advance:
                    pairs = append(split, reader, streams, glimpse, reporter, advance)
                state["pairs"] += pairs
                if not pairs:
                    self.findings["warnings"].append(f"{reader.files[0]} gives no {split} pairs.")
                elif 1 < len(readers) <= _INPUTS_LISTED:
                    reporter.note(f"{reader.files[0]}: {counted(pairs, f'{split} pair')}.")
                self.findings["warnings"] += diagnose(glimpse, str(reader.files[0]), self.languages)
                for name, stream in zip(names, streams, strict=True):
                    stream.flush()
                    os.fsync(stream.fileno())
                    self._journal["bytes"][name] = (self.folder / name).stat().st_size
                state["inputs"] += 1
                write_record(self.folder / _JOURNAL, self._journal)
        return state["pairs"]

    def keep_out_of_training(self, split: str) -> None:
        for sources in read_file_blocks(self.folder / f"{split}.{self.languages[0]}"):
            self._repeats.hold_out([line.removeprefix(self.tag) for line in sources])

    def finish(self) -> None:
        """From here on, an interruption means starting again."""
        (self.folder / _JOURNAL).unlink()
        (self.folder / _FACTS).unlink()
        remove_leftovers(self.folder)

    def _append_cleaned(
        self,
        split: str,
        reader: Reader,
        streams: list[BinaryIO],
        glimpse: Glimpse,
        reporter: Reporter,
        advance: Advance,
    ) -> int:
        *sides, dropped, facts = streams
        kept, changed = 0, self.findings["changed"]
        work = functools.partial(sift, self.cleaning, self.languages)
        for sifted in map_on_all_cores(work, reader.blocks(reporter)):
            self._repeats.drop_from(sifted)
            self._write_pairs(sides, *sifted.kept_sides())
            facts.write(sifted.facts[sifted.kept].tobytes())
            for index, reason in sorted(sifted.dropped.items()):
                example = _record_drop(dropped, split, reason, sifted.block, index)
                entry = self.findings["dropped"][reason]
                entry["count"] += 1
                if len(entry["examples"]) < EXAMPLES_PER_REASON:
                    entry["examples"].append(example)
            changed |= {name: changed.get(name, 0) + n for name, n in sifted.changes.items()}
            glimpse.extend(sifted.glimpse)
            kept += len(sifted.facts) - len(sifted.dropped)
            advance(len(sifted.facts))
        return kept

    def _append_held_out(
        self,
        split: str,
        reader: Reader,
        streams: list[BinaryIO],
        glimpse: Glimpse,
        reporter: Reporter,
        advance: Advance,
    ) -> int:
        """Every pair stays. What the file itself marks as no pair is skipped."""
        *sides, dropped, _ = streams
        kept = blank = 0
        for block in (unparsed.parsed() for unparsed in reader.blocks(reporter)):
            _refuse_damage(block, split)
            tidy = compose if self.cleaning.compose_accents else list
            sources, targets = (
                tidy([line for index, line in enumerate(lines) if index not in block.skipped])
                for lines in (block.sources, block.targets)
            )
            self._write_pairs(sides, sources, targets)
            blank += sum(
                not (s.strip() and t.strip()) for s, t in zip(sources, targets, strict=True)
            )
            for index, reason in block.skipped.items():
                _record_drop(dropped, split, reason, block, index)
                counts = self.findings["skipped"].setdefault(split, {})
                counts[reason] = counts.get(reason, 0) + 1
            glimpse.extend(Glimpse.of(block))
            kept += len(block.lines) - len(block.skipped)
            advance(len(block.lines))
        if blank:
            self.findings["warnings"].append(
                f"{reader.files[0]}: the {split} split keeps {counted(blank, 'pair')} with a "
                "blank side."
            )
        return kept

    def _write_pairs(self, sides: list[BinaryIO], sources: list[str], targets: list[str]) -> None:
        sides[0].write(encode_lines((self.tag + line for line in sources) if self.tag else sources))
        sides[1].write(encode_lines(targets))


def _refuse_damage(block: Block, split: str) -> None:
    for index, texts in enumerate(zip(block.sources, block.targets, strict=True)):
        reason = block.skipped.get(index) if is_encodable("".join(texts)) else "not_utf8"
        if reason in ("malformed", "not_utf8"):
            raise NmtError(
                f"{block.file}, line {block.lines[index]}: {REASONS[reason]}. Mend it: no pair is "
                f"dropped from the {split} split."
            )


def _record_drop(
    stream: BinaryIO, split: str, reason: str, block: Block, index: int
) -> dict[str, Any]:
    """Write the whole pair, and return a short example."""
    origin = {"file": block.file, "line": block.lines[index]}
    texts = {"source": block.sources[index], "target": block.targets[index]}
    entry = json.dumps({"split": split, "reason": reason, **origin, **texts}, ensure_ascii=False)
    stream.write(f"{entry}\n".encode(errors="replace"))
    return origin | {
        key: text[:200].encode(errors="replace").decode() for key, text in texts.items()
    }
