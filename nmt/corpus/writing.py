"""Write a corpus's splits, in a way that can continue after an interruption."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import Config
from nmt.corpus.cleaning import FACTS, REASONS, HashSet, compose, drop_repeats, filter_block
from nmt.corpus.diagnosis import Sample, diagnose
from nmt.corpus.prepared import DROPPED
from nmt.errors import NmtError
from nmt.formats.reader import Block, Reader, parsed
from nmt.progress import Reporter, counted
from nmt.runtime.processes import map_on_all_cores
from nmt.storage.migrations import FORMAT_VERSION
from nmt.storage.records import Journal
from nmt.text.lines import encode_lines, is_encodable, read_lines
from nmt.text.overlap import Hashes, SentenceSet

EXAMPLES_PER_REASON = 5
_INPUTS_LISTED = 20
_FACTS, _SENTENCES = "facts.bin", "sentences.bin"

_Kept = tuple[list[str], list[str], Sample]  # This holds a block's sources, targets and sample.


class SplitWriter:
    """A writer appends each input to its split. A journal records the inputs that are complete.

    Held-out splits must be written before the training split, which is cleaned against them.
    """

    def __init__(
        self,
        folder: Path,
        config: Config,
        fingerprint: str,
        reporter: Reporter,
        is_one_of_several: bool = False,
    ) -> None:
        """If `is_one_of_several` pairs of languages is written, an input may lack this pair."""
        self.folder, self.reporter, self.is_one_of_several = folder, reporter, is_one_of_several
        self.languages, self.cleaning = config.corpus.languages, config.cleaning
        self.is_treebank = config.corpus.treebank
        self.tag = f"{config.corpus.source_tag} " if config.corpus.source_tag else ""
        self.tags = config.tags
        self.held_out = SentenceSet()  # The training pairs are checked against these sentences.
        self._journal = Journal(folder, f"{fingerprint} {FORMAT_VERSION}")
        self._journal.append({DROPPED: b"", _FACTS: b"", _SENTENCES: b""})
        dropped = {reason: {"count": 0, "examples": []} for reason in REASONS}
        # These say what was dropped from training, skipped elsewhere, changed, or found suspect.
        self.findings: dict[str, Any] = self._journal.state.setdefault(
            "findings", {"dropped": dropped, "skipped": {}, "changed": {}, "warnings": []}
        )
        self._earlier_pairs = HashSet()
        self._earlier_pairs.add(self.facts()["pair"])

    def facts(self) -> NDArray[np.void]:
        """Read the `FACTS` of each training pair that has been written so far."""
        return np.fromfile(self.folder / _FACTS, FACTS)

    def sentences(self) -> Hashes:
        """Memory-map the hashes of both sides of the training pairs. There must be some pairs."""
        return np.memmap(self.folder / _SENTENCES, np.uint64, "r").reshape(-1, 2)

    def write(self, split: str, readers: list[Reader]) -> int:
        """Write the inputs that are not yet on disk, and return the split's number of pairs."""
        splits = self._journal.state.setdefault("splits", {})
        done = splits.setdefault(split, {"inputs": 0, "pairs": 0})
        if split == "train" and done["inputs"]:
            self.reporter.note(f"Continuing after {done['inputs']} of {len(readers)} inputs.")
        for reader in readers[done["inputs"] :]:
            file, sample, pairs = reader.files[0], Sample(), 0
            dropped_before = self._count_dropped()
            blocks = self._cleaned(reader) if split == "train" else self._held_out(split, reader)
            with self.reporter.task(f"Reading {file.name}", "pairs") as advance:
                for sources, targets, block_sample in blocks:
                    self._append_pairs(split, sources, targets)
                    sample.extend(block_sample)
                    pairs += len(sources)
                    advance(len(sources))
            if self.is_one_of_several:
                read = pairs + self._count_dropped() - dropped_before
                done.setdefault("by_file", {})[str(file)] = read
            elif not pairs:
                self.findings["warnings"].append(f"{file} gives no {split} pairs.")
            elif 1 < len(readers) <= _INPUTS_LISTED:
                self.reporter.note(f"{file}: {counted(pairs, f'{split} pair')}.")
            if not self.is_treebank:  # A treebank is tokenised, and its trees are no language.
                self.findings["warnings"] += diagnose(sample, str(file), self.languages)
            done["inputs"] += 1
            done["pairs"] += pairs
            self._journal.commit()
        return done["pairs"]

    def pairs_read(self, split: str, file: str) -> int:
        """Count the raw pairs of the input that starts with `file`, if `is_one_of_several`."""
        return self._journal.state["splits"].get(split, {}).get("by_file", {}).get(file, 0)

    def _count_dropped(self) -> int:
        return sum(entry["count"] for entry in self.findings["dropped"].values())

    def sentences_of(self, splits: Iterable[str]) -> SentenceSet:
        """Read both sides of splits that have been written."""
        paths = (self.folder / f"{split}.{code}" for split in splits for code in self.languages)
        return SentenceSet.in_files(paths, self.tags)

    def report_overlap(self, held_out: SentenceSet) -> None:
        """Count the overlap that `cleaning.drop_overlap=false` leaves in the training pairs."""
        if count := int(held_out.touches(self.sentences()).sum()):
            remedy = "To drop such pairs, give cleaning.drop_overlap=true."
            self.findings["warnings"].append(f"{describe_kept_overlap(count)} {remedy}")

    def record_held_out(self, is_dropped: NDArray[np.bool_]) -> None:
        """Record as dropped the written training pairs that proved to have a held-out sentence."""
        if not is_dropped.any():
            return
        sides = (read_lines(self.folder / f"train.{code}") for code in self.languages)
        pairs = itertools.compress(zip(*sides, strict=True), is_dropped.tobytes())
        about = {"split": "train", "reason": "held_out", "file": None, "line": None}
        drops = [about | {"source": s.removeprefix(self.tag), "target": t} for s, t in pairs]
        self._count(self._append_drops(drops))

    def finish(self) -> None:
        """Delete the journal and the working files. An interrupted job must then start again."""
        for name in (Journal.NAME, _FACTS, _SENTENCES):
            (self.folder / name).unlink()

    def _cleaned(self, reader: Reader) -> Iterator[_Kept]:
        changed = self.findings["changed"]
        work = functools.partial(filter_block, self.cleaning, self.languages, self.tags)
        for filtered in map_on_all_cores(work, reader.blocks(self.reporter)):
            drop_repeats(filtered, self.cleaning, self.held_out, self._earlier_pairs)
            about_kept = {_FACTS: filtered.facts, _SENTENCES: filtered.sentences}
            self._journal.append(
                {name: a[filtered.kept].tobytes() for name, a in about_kept.items()}
            )
            self._count(self._record_drops("train", filtered.block, filtered.dropped))
            changed |= {name: changed.get(name, 0) + n for name, n in filtered.changes.items()}
            sources, targets = filtered.kept_sides()
            yield sources, targets, filtered.sample

    def _count(self, drops: Iterable[dict[str, Any]]) -> None:
        for drop in drops:
            blank = {"count": 0, "examples": []}
            entry = self.findings["dropped"].setdefault(drop["reason"], blank)
            entry["count"] += 1
            if drop["file"] and len(entry["examples"]) < EXAMPLES_PER_REASON:
                entry["examples"].append(_as_example(drop))

    def _held_out(self, split: str, reader: Reader) -> Iterator[_Kept]:
        """Yield every pair of a held-out input, apart from those that the file marks as no pair."""
        tidy = compose if self.cleaning.compose_accents else list
        blank = 0
        for block in map(parsed, reader.blocks(self.reporter)):
            _refuse_damage(block, split)
            sources, targets = (
                tidy([line for index, line in enumerate(lines) if index not in block.skipped])
                for lines in (block.sources, block.targets)
            )
            blank += sum(not all(map(str.strip, p)) for p in zip(sources, targets, strict=True))
            for drop in self._record_drops(split, block, block.skipped):
                counts = self.findings["skipped"].setdefault(split, {})
                counts[drop["reason"]] = counts.get(drop["reason"], 0) + 1
            yield sources, targets, Sample.of(block)
        if blank:
            self.findings["warnings"].append(
                f"{reader.files[0]}: the {split} split keeps {counted(blank, 'pair')} with a "
                "blank side."
            )

    def _append_pairs(self, split: str, sources: list[str], targets: list[str]) -> None:
        if self.tag:
            sources = [self.tag + line for line in sources]
        sides = zip(self.languages, (sources, targets), strict=True)
        self._journal.append({f"{split}.{lang}": encode_lines(lines) for lang, lines in sides})

    def _record_drops(
        self, split: str, block: Block, reasons: Mapping[int, str]
    ) -> list[dict[str, Any]]:
        """Add the pairs at these indices to the file of dropped pairs, and return its entries."""
        drops = [
            {"split": split, "reason": reason, "file": block.file, "line": block.lines[index]}
            | {"source": block.sources[index], "target": block.targets[index]}
            for index, reason in sorted(reasons.items())
        ]
        return self._append_drops(drops)

    def _append_drops(self, drops: list[dict[str, Any]]) -> list[dict[str, Any]]:
        lines = "".join(f"{json.dumps(drop, ensure_ascii=False)}\n" for drop in drops)
        self._journal.append({DROPPED: lines.encode(errors="replace")})
        return drops


def describe_kept_overlap(count: int) -> str:
    return f"Training keeps {counted(count, 'pair')} with a sentence of a validation or test set."


def _refuse_damage(block: Block, split: str) -> None:
    for index, texts in enumerate(zip(block.sources, block.targets, strict=True)):
        reason = block.skipped.get(index) if is_encodable("".join(texts)) else "not_utf8"
        if reason in ("malformed", "not_utf8"):
            raise NmtError(
                f"{block.file}, line {block.lines[index]}: {REASONS[reason]}. Mend it: no pair is "
                f"dropped from the {split} split."
            )


def _as_example(drop: dict[str, Any]) -> dict[str, Any]:
    texts = {key: drop[key][:200].encode(errors="replace").decode() for key in ("source", "target")}
    return {"file": drop["file"], "line": drop["line"], **texts}
