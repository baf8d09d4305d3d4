"""The teacher translates the training sources and any monolingual text.

Each text gets a folder under `data/CORPUS/teacher/`, named by a hash of all that decides its
contents. So other students of the same teacher reuse it, and only new text has to be translated.
"""

import collections
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.config.sections.corpus import VALID_PREFIX
from nmt.corpus.prepared import DROPPED, Corpus
from nmt.errors import NmtError
from nmt.formats.segments import looks_like_table, read_one_text
from nmt.inference.bulk import BulkJob, fingerprint_of, translate_to_file
from nmt.inference.segments import Input
from nmt.progress import Reporter, Silent, counted
from nmt.storage.files import content_hash, file_hash, new_file, taking_turns, write_file
from nmt.storage.records import read_disposable, write_record
from nmt.text.directions import Direction
from nmt.text.lines import encode_lines, read_lines

REASONS = {
    "empty": "the line or its translation is empty",
    "cut_off": "the translation reached its length limit",
    "unknown": "the translation holds <unk>",
    "repetition": "the translation repeats itself",
}
RECORD = "teacher.json"  # This file is written last, and marks the folder as complete.
_PAIRS, _ORIGINAL, _CHOSEN = "pairs", "original", "chosen.jsonl"


@dataclass(frozen=True)
class TeacherText:
    """The teacher translates this text: `mono` if given, or else the corpus's training split."""

    job: BulkJob
    corpus: Corpus
    direction: Direction
    tags: Sequence[str]  # A source may begin with one of these tags, such as <bt>.
    mono: Input | None = None

    @property
    def folder(self) -> Path:
        splits = [*self.corpus.held_out_splits, *([] if self.mono else ["train"])]
        of_corpus = self.corpus.fingerprint(*splits)
        files, encoding = (self.mono.files, self.mono.encoding) if self.mono else ([], None)
        of_job = fingerprint_of(self.job, files, encoding)
        name = content_hash(of_job, of_corpus, self.direction, list(self.tags))
        return self.corpus.folder / "teacher" / name

    @property
    def prefix(self) -> Path:
        """Return the path prefix of the two aligned files that hold the finished pairs."""
        return self.folder / _PAIRS

    def held_out_sets(self) -> dict[str, Any]:
        """Copy this direction of the validation and test sets, and name the copies in settings."""
        settings: dict[str, Any] = {"corpus.valids": {}, "corpus.tests": {}}
        for split in self.corpus.held_out_splits:
            if not (bitext := self.corpus.find_bitext(split, self.direction)):
                continue
            for original, copy in zip(bitext.paths, self._sides(f"held-out/{split}"), strict=True):
                write_file(copy, original.read_bytes())
            prefix = str(self.folder / "held-out" / split)
            if split in ("valid", "test"):
                settings[f"corpus.{split}"] = prefix
            elif split in self.corpus.validation_sets:
                settings["corpus.valids"][split.removeprefix(VALID_PREFIX)] = prefix
            else:
                settings["corpus.tests"][split] = prefix
        return settings

    def ensure_translated(self, reporter: Reporter) -> None:
        """Translate the text unless that is done. After an interruption, continue from there."""
        folder = self.folder
        name = self.mono.name if self.mono else f"the training sources of {self.corpus.name}"
        with taking_turns(folder, reporter):
            record = read_disposable(folder / RECORD)
            if record and all(map(Path.exists, self._sides(_PAIRS))):
                self._refuse_edits(record["checksums"])
                reporter.note(f"The teacher has already translated {name}.")
            else:
                if not (folder / _CHOSEN).exists():
                    reporter.note(f"The teacher translates {name}.")
                    translate_to_file(self._job, self._input(), folder / _CHOSEN, reporter)
                self._sort_out(name, reporter)
            for path in (folder / _CHOSEN, *self._sides(_ORIGINAL)):
                path.unlink(missing_ok=True)

    def _refuse_edits(self, checksums: dict[str, str]) -> None:
        for name, checksum in checksums.items():
            if file_hash(self.folder / name) != checksum:
                raise NmtError(
                    f"{self.folder / name} has changed since the teacher wrote it. Delete its "
                    "folder, and the teacher translates again. To train on text that you edited, "
                    "move it elsewhere and prepare it as a corpus."
                )

    @property
    def _job(self) -> BulkJob:
        """Return the job with n-best lists only for references, and warnings only for `mono`.

        It takes a reference to choose among candidates, and only `mono` is the user's own file.
        """
        job = with_search(self.job, nbest=1 if self.mono else self.job.options.search.beam)
        return dataclasses.replace(job, warns_of_lines=bool(self.mono))

    def _sides(self, stem: str) -> list[Path]:
        return [self.folder / f"{stem}.{code}" for code in self.direction]

    def _input(self) -> Input:
        if self.mono:
            return self.mono
        bitext = self.corpus.bitext("train", self.direction)
        if not bitext.index:
            return Input(bitext.source, references=bitext.target)
        source, target = self._sides(_ORIGINAL)  # A multilingual corpus's files are not aligned.
        with new_file(source) as sources, new_file(target) as targets:
            for block in bitext.blocks():
                sources.write(encode_lines(block[0]))
                targets.write(encode_lines(block[1]))
        return Input(source, references=target)

    def _sort_out(self, name: str, reporter: Reporter) -> None:
        """Divide the teacher's choices into the pairs to learn from and those that are dropped."""
        folder, counts = self.folder, collections.Counter[str]()
        source, target = self._sides(_PAIRS)
        with (
            new_file(source) as sources,
            new_file(target) as targets,
            new_file(folder / DROPPED) as dropped,
        ):
            for entry in map(json.loads, read_lines(folder / _CHOSEN)):
                counts[entry["reason"] or "kept"] += 1
                if entry["reason"]:
                    dropped.write(encode_lines([json.dumps(entry, ensure_ascii=False)]))
                else:
                    sources.write(encode_lines([entry["source"]]))
                    targets.write(encode_lines([entry["target"]]))
        for reason in filter(counts.get, REASONS):
            reporter.note(f"Dropped {counted(counts[reason], 'line')}: {REASONS[reason]}.")
        if not counts["kept"]:
            raise NmtError(
                f"No line of {name} is left for the student. {folder / DROPPED} lists what was "
                "dropped. Check the text, and the teacher's translations of it."
            )
        teachers = [str(model) for model in self.job.models]
        checksums = {path.name: file_hash(path) for path in (source, target)}
        record = {"text": name, "teachers": teachers, "lines": counts, "checksums": checksums}
        write_record(folder / RECORD, record)
        reporter.note(f"Wrote {folder}: {counted(counts['kept'], 'pair')}, with {DROPPED}.")


def with_search(job: BulkJob, **changes: Any) -> BulkJob:
    search = dataclasses.replace(job.options.search, **changes)
    return dataclasses.replace(job, options=dataclasses.replace(job.options, search=search))


def check_monolingual(text: Input) -> None:
    """Check the whole text first, so that a fault in its last file does not show after hours."""
    has_text = False
    for number, lines in enumerate(read_one_text(text.source, text.encoding, "source", Silent())):
        if number == 0 and looks_like_table(text.name, lines):
            raise NmtError(
                f"{text.name} looks like a table, and `mono` takes one sentence a line. Save the "
                "source column alone, or read the pairs with `nmt prepare`."
            )
        has_text = has_text or any(map(str.strip, lines))
    if not has_text:
        raise NmtError(f"{text.name} has no text. Give `mono` a file with one sentence a line.")
