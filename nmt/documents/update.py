"""Bring one output up to date with its source, and keep what people have done to it."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nmt.documents import word_corrections
from nmt.documents.copier import Copier
from nmt.documents.corrections import Corrections
from nmt.documents.document import Document, translate_documents
from nmt.documents.file_formats import KINDS, DocumentFormat, Kind, format_by_name, format_of
from nmt.documents.history import Histories, History, has_history, sample_of_lines
from nmt.documents.known import Known
from nmt.documents.memory import Memory
from nmt.documents.pipeline import Model
from nmt.documents.translation_job import CannotMergeError, Job
from nmt.errors import NmtError, explain_os_error
from nmt.progress import Reporter, Silent, counted
from nmt.storage.files import content_hash
from nmt.storage.outputs import is_ordinary_file
from nmt.storage.written import DocumentOutput
from nmt.text.compression import read_document
from nmt.text.directions import Languages, listed

_OLDER_OUTPUTS, _OLDER_CHARACTERS = 5, 5_000_000  # A history keeps at most so many, and so much.


@dataclass(frozen=True)
class Setup:
    """This class holds what all the files of one call share."""

    choose_model: Callable[[Path, Languages], Model]  # It gets the languages that a file states.
    memories_for: Callable[[Languages], Sequence[Memory]] | None
    made_with: str  # This is a hash of the model and of all that decides its translations.
    anchors_for: Callable[[Path], Collection[str]]  # Other pages link to these.
    format: DocumentFormat | None
    encoding: str | None
    force: bool
    is_reviewed: bool
    inputs: Sequence[object]
    reporter: Reporter
    histories: Histories = field(default_factory=Histories)


class Update:
    """An update reads a source and its output. `write` follows once `document` is translated."""

    def __init__(self, source: Path, output: Path, setup: Setup) -> None:
        self.source, self.setup = source, setup
        self.output = DocumentOutput.at(output, [*setup.inputs, source])
        self.is_edited = not self.output.is_replaceable
        self.data = _read(source)
        self.kind = _kind_of(source, self.data, setup.format, output)
        found = self.output.found
        self.history = setup.histories.of(output, source, self.data) if found else History()
        self.made_with = content_hash(
            str(source.resolve()), setup.made_with, not setup.memories_for
        )
        self.document = self._read_source()
        self.job, self.languages = self.document.job, self.document.job.model().languages
        is_other = self.history.languages != list(self.languages)
        if is_other and self.history.source and not has_history(output):
            self.history = History()  # It was that of a namesake, and not of this output.
            self.document = self._read_source()
            self.job = self.document.job
        if is_other and self.history.source and self.job.existing:
            if self.is_edited and not setup.force:
                raise NmtError(
                    f"{output} is a translation into {self.history.languages[1]}, with somebody's "
                    "work in it. Choose another `output`, or replace it with `force`."
                )
            self.document = self.kind.read(self._job())
            self.job = self.document.job
        if is_other or setup.force:
            self.history = History()
        self.corrections: Corrections | None = None
        self._is_edited_in_word = False
        if self.is_edited and not (self.kind.merges or setup.force):
            if not self.history.source:
                self.output.check_replaceable()
            self._read_corrections()
        if self.history.corrected:
            self.history.corrected = word_corrections.at_their_new_places(
                self.history, self.document
            )
        self.job.known = self._known()

    @property
    def holds_work(self) -> bool:
        """Tell whether the output is a catalogue with somebody's work, which runs only add to."""
        return self.job.has_translations or bool(self.job.existing and self.is_edited)

    def write(self) -> None:
        data = own = self.document.finished()
        job, history, reporter = self.job, self.history, self.setup.reporter
        if self.corrections is not None:
            data = self._corrected(own, self.corrections)
        elif self._is_edited_in_word:
            if not any(row.is_new and row.origin == "model" for row in job.checked) and (
                history.source_hash == content_hash(self.data) and not self.setup.memories_for
            ):
                reporter.note(f"{self.output.path} is up to date.")
                return
            reporter.warn(
                f"{self.output.path} keeps its corrected wording, and no other change that was "
                f"made to it. The edited file is now {self.output.back_up()}."
            )
        if job.displaced and self.is_edited:
            reporter.warn(
                f"Some work in {self.output.path} does not fit the new {self.source}: "
                f"{listed(dict.fromkeys(job.displaced), 10)}. It is still in "
                f"{self.output.back_up()}."
            )
        is_own = data == own and not (self.holds_work or history.corrected)
        self.output.write(data, self.made_with if is_own else None, reporter)
        if is_ordinary_file(self.output.path):
            self._store_history(own)

    def _corrected(self, own: bytes, corrections: Corrections) -> bytes:
        path, reporter = self.output.path, self.setup.reporter
        drafts = self.history.drafts.texts(), self.job.known.used.texts()
        merge = corrections.applied_to(_as_text(own), *drafts)
        self.job.displaced += [f"line {line}" for line in merge.lost]
        if merge.kept:
            reporter.note(f"Kept {counted(merge.kept, 'correction')} in {path}.")
        if merge.in_doubt:
            reporter.warn(
                f"Both {path} and {self.source} have gained text near line "
                f"{listed(merge.in_doubt, 10)}. Both stay, so check that nothing is said twice."
            )
        return self._existing.encoded(merge.text)

    def _job(self) -> Job:
        setup, is_page = self.setup, self.kind is KINDS["markdown"]
        return Job(
            str(self.source),
            self.data,
            lambda *stated: setup.choose_model(self.source, stated),
            setup.reporter,
            setup.encoding,
            linked_to={*setup.anchors_for(self.source), *self.history.anchors} if is_page else (),
            earlier_notes=self.history.notes,
        )

    @functools.cached_property
    def _existing(self) -> Job:
        """Read the output as it was found. Once its text is read, it knows its line ends."""
        path = self.output.path
        return Job(str(path), _read(path), Copier((None, None)).choose, Silent())

    def _read_source(self) -> Document:
        setup, job = self.setup, self._job()
        if not self.kind.merges:
            return self.kind.read(job)
        # Drafts are made again if they may now differ, or if a review is to list them.
        is_asked_for = bool(setup.force or setup.memories_for or setup.is_reviewed)
        job.redoes_drafts = is_asked_for or self.history.made_with != setup.made_with
        # An output that has nothing else is then made afresh. So is one by keys, which does not
        # show the source of its translations.
        is_by_key = self.kind.merges == "by key"
        is_afresh = is_asked_for or is_by_key or self.output.made_with != self.made_with
        if self.output.found and (self.is_edited or not is_afresh):
            job.existing = self._existing
        try:
            return self.kind.read(job)
        except CannotMergeError as error:
            if self.is_edited and not setup.force:
                raise NmtError(
                    f"{self.source} cannot be merged into {self.output.path}, which is kept. "
                    f"{error} Choose another `output`, or replace it with `force`."
                ) from None
            return self.kind.read(self._job())

    def _read_corrections(self) -> None:
        edited = self._existing
        if self.kind is not KINDS["docx"]:
            self.corrections = self._corrections_in(edited.text())
            return
        self._is_edited_in_word = content_hash(edited.data).encode() != self.history.output
        if not self._is_edited_in_word:
            return
        edited.choose_model = Copier((self.languages[1], None)).choose
        translate_documents([document := self.kind.read(edited)])
        self.history.corrected += map(
            list, word_corrections.corrections_in(document, self.history.units)
        )

    def _corrections_in(self, edited: str) -> Corrections:
        """Compare the file with the output that it was made from, which may be an older one."""
        outputs = [_as_text(self.history.output), *self.history.older]
        found = [Corrections(each, edited) for each in outputs]
        if (nearest := min(found, key=lambda each: each.distance)) is not found[0]:
            self.setup.reporter.warn(
                f"{self.output.path} seems to be made from an earlier translation, so it gets the "
                f"changes of {self.source} since then. It is also kept as {self.output.back_up()}."
            )
            self.history.older = []  # If the same change is made again, it is meant.
        return nearest

    def _known(self) -> Known:
        setup, history, drafts = self.setup, self.history, self.history.drafts
        pinned = self.corrections.corrected_among(drafts.texts()) if self.corrections else set()
        # An earlier match stays unless a memory has another, and a corrected one stays in any case.
        matches = drafts.pairs(drafts.matches)
        settled = [*drafts.pairs(pinned & drafts.matches.keys()), *history.corrected]
        memories = [
            *([Memory.of(matches)] if matches else []),
            *(setup.memories_for(self.languages) if setup.memories_for else []),
            *([Memory.of(settled)] if settled else []),
        ]
        pinned -= drafts.matches.keys()
        if history.made_with != setup.made_with:
            own = {sentence: drafts.translations[sentence] for sentence in pinned}
            alignments = drafts.alignments if self.corrections else {}
            drafts = replace(drafts, translations=own, alignments=alignments)
        return Known(memories, drafts, pinned)

    def _store_history(self, own: bytes) -> None:
        known, old = self.job.known, self.history
        new = History(
            str(self.source.resolve()),
            content_hash(self.data),
            sample_of_lines(self.data),
            sorted(self.job.linked_to),
            list(self.languages),
            self.setup.made_with,
            self.job.notes,
            corrected=old.corrected,
            older=old.older,
            drafts=known.used,
        )
        if self.job.existing:  # What a catalogue already had was not looked up.
            new.drafts.translations = known.earlier.translations | known.used.translations
            new.drafts.matches = known.earlier.matches | known.used.matches
            new.drafts.has_rivals = known.earlier.has_rivals | known.used.has_rivals
        if self.kind is KINDS["docx"]:
            new.output = content_hash(own).encode()
            new.paragraphs = word_corrections.paragraphs_of(self.document)
            new.units = word_corrections.sentences_of(self.document)
        elif not self.kind.merges:
            new.output = own
            if old.output not in (b"", own) and old.source_hash != new.source_hash:
                most = min(_OLDER_OUTPUTS, _OLDER_CHARACTERS // len(old.output))
                new.older = [_as_text(old.output), *old.older][:most]
        try:
            new.store(self.output.path)
        except OSError as error:
            self.setup.reporter.warn(
                f"nmt cannot keep the history of {self.output.path}, which an update needs. "
                f"{explain_os_error(error)} NMT_CACHE names the folder for it."
            )


def _as_text(output: bytes) -> str:
    return output.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def _kind_of(file: Path, data: bytes, format: DocumentFormat | None, output: Path) -> Kind:
    format = format or format_of(str(file), data)
    if format_by_name(output.name) not in (None, format, format_by_name(file.name)):
        raise NmtError(
            f"{file} is {KINDS[format].description}, and stays one. Give `output` a name that "
            f"ends in {file.suffix or KINDS[format].suffixes[0]}."
        )
    return KINDS[format]


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:
        remedy = "Divide it, or for sentences one a line, use `nmt generate`."
        return read_document(stream, file, remedy)
