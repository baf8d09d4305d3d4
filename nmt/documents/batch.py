"""Work through the files of one call. They share the model's batches, and none stops another."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nmt.documents.document import translate_documents
from nmt.documents.file_formats import format_by_name
from nmt.documents.folders import Item, copy
from nmt.documents.history import History, remove_old_histories
from nmt.documents.pipeline import Checked
from nmt.documents.review_table import Record, rank_of, records_of
from nmt.documents.summary import report_file
from nmt.documents.translation_job import Untranslated
from nmt.documents.update import Setup, Update
from nmt.errors import NmtError, explain_os_error
from nmt.progress import counted
from nmt.storage.files import write_file
from nmt.storage.written import holds_work
from nmt.text.directions import Languages, listed

_GROUP_BYTES = 2_000_000  # Files of about this size in all are read and translated together.


class Batch:
    def __init__(self, setup: Setup, folder: Path | None) -> None:
        self.setup, self.folder = setup, folder  # A single file has no folder.
        self.files: list[Path] = []
        self.untranslated: list[Untranslated] = []
        self.holds_work = self.has_merged = False
        self.problems: dict[Path, str] = {}
        self._rows: dict[Languages, list[Checked]] = {}

    def do(self, items: Sequence[Item]) -> None:
        if self.folder and not self.folder.exists():
            with contextlib.suppress(OSError):  # No later call takes this folder for a source.
                History().store(self.folder)
        elif self.folder and not self.setup.force:
            self._follow_renames(self.folder, items)
        group, size = list[Update](), 0
        for item in (each for each in items if not each.is_copied):
            with self._noting_problems(item.source):
                group.append(Update(item.source, item.output, self.setup))
                size += len(group[-1].data)
            if size >= _GROUP_BYTES:
                self._finish(group)
                group, size = [], 0
        self._finish(group)
        if self.files:
            self._copy([each for each in items if each.is_copied])
        remove_old_histories()

    def rows(self) -> list[Checked]:
        return [row for rows in self._rows.values() for row in rows]

    def records(self, lists_all: bool) -> list[Record]:
        """Return the review's rows, the worst first."""
        records, memories_for = list[Record](), self.setup.memories_for
        for languages, rows in self._rows.items():
            own = [row for row in rows if row.is_new or lists_all]
            records += records_of(own, languages, memories_for(languages) if memories_for else ())
        return sorted(records, key=lambda each: rank_of(each["flags"], each["probability"]))

    def raise_problems(self, total: int) -> None:
        if self.problems:
            messages = "".join(f"\n  {each}" for each in dict.fromkeys(self.problems.values()))
            raise NmtError(
                f"{len(self.problems):,} of {counted(total, 'file')} failed: "
                f"{listed(self.problems, 10)}. The others are in {self.folder}.{messages}"
            )

    def _follow_renames(self, folder: Path, items: Sequence[Item]) -> None:
        """Start a renamed page from the edited translation that it had under its old name."""
        new = [each for each in items if not (each.is_copied or each.output.exists())]
        outputs = {each.output for each in items}
        gone = self.setup.histories.without_a_source(folder) if new else {}
        for old, history in gone.items():
            if old in outputs or not os.access(old, os.R_OK) or not holds_work(old):
                continue
            for item in (e for e in new if e.output.suffix == old.suffix and not e.output.exists()):
                with self._noting_problems(item.source):
                    if history.is_of(item.source, item.source.read_bytes()):
                        write_file(item.output, old.read_bytes())
                        dataclasses.replace(history, source=str(item.source.resolve())).store(
                            item.output
                        )
                        self.setup.reporter.note(f"{item.output} takes over the work in {old}.")
                        break

    def _finish(self, group: Sequence[Update]) -> None:
        try:
            translate_documents([each.document for each in group])
        except NmtError:
            if not self.folder:
                raise
            for update in group:  # One of them is at fault. The drafts so far are not lost.
                with self._noting_problems(update.source):
                    translate_documents([update.document])
        for update in (each for each in group if each.source not in self.problems):
            with self._noting_problems(update.source):
                self._write(update)

    def _write(self, update: Update) -> None:
        update.write()
        job, prefix = update.job, f"{update.source}, " if self.folder else ""
        report_file(job, names_flagged=update.holds_work and not self.setup.is_reviewed)
        rows = self._rows.setdefault(update.languages, [])
        rows += (row._replace(place=prefix + row.place) if prefix else row for row in job.checked)
        self.untranslated += (each._replace(place=prefix + each.place) for each in job.untranslated)
        self.files.append(update.output.path)
        self.holds_work |= update.holds_work
        self.has_merged |= bool(job.existing)

    def _copy(self, items: Sequence[Item]) -> None:
        reporter = self.setup.reporter
        for item in items:
            with self._noting_problems(item.source):
                copy(item, self.setup.inputs, reporter)
        if items:
            note = f"Copied {counted(len(items), 'other file')}."
            if unsure := [each.source for each in items if format_by_name(each.source.name)]:
                note += f" If any of these holds text for people, name it: {listed(unsure, 10)}."
            reporter.note(note)

    @contextlib.contextmanager
    def _noting_problems(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (NmtError, OSError) as error:
            if not self.folder:
                raise
            self.problems[file] = (
                explain_os_error(error) if isinstance(error, OSError) else str(error)
            )
