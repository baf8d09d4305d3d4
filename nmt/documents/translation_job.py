"""A `Job` holds one file to translate, its model, and what the user must be told of the result."""

import contextlib
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nmt import limits
from nmt.documents.known import Known
from nmt.documents.pipeline import Checked, Model
from nmt.errors import NmtError
from nmt.formats.markup import declared_encoding
from nmt.progress import Reporter
from nmt.storage.files import content_hash
from nmt.text.directions import Languages
from nmt.text.languages import spellings_of
from nmt.text.lines import decode_blocks

# A paragraph runs up to the next blank line.
PARAGRAPH = re.compile(r"\S.*(?:\n[^\S\n]*\S.*)*+")
_BOM = "\ufeff"


class Untranslated(NamedTuple):
    """The prose at this place stays in the source language, and the user must be told why."""

    place: str
    reason: str


class CannotMergeError(NmtError):
    """The existing output is not a catalogue that the new file can be merged into."""


@contextlib.contextmanager
def reading_the_output() -> Iterator[None]:
    """Mark any error as a fault of the existing output, and not of the file to translate."""
    try:
        yield
    except NmtError as error:
        raise CannotMergeError(str(error)) from None


@dataclass
class Job:
    name: str  # Messages call the file by this name.
    data: bytes
    # The callback gets the languages that the file states, which apply where the user named none.
    choose_model: Callable[[str | None, str | None], Model]
    reporter: Reporter
    encoding: str | None = None
    most_bytes: int = limits.DOCUMENT_BYTES  # An archive may unpack to this size.
    existing: "Job | None" = None  # A catalogue is merged into this earlier output.
    known: Known = field(default_factory=Known)
    linked_to: Collection[str] = ()  # Other pages link to these anchors of the file.
    # A catalogue notes its drafts here, so that the next run can tell them from people's work.
    notes: dict[str, list[str]] = field(default_factory=dict)
    earlier_notes: Mapping[str, list[str]] = field(default_factory=dict)
    redoes_drafts: bool = False  # nmt's own drafts in a catalogue are then translated again.
    is_keyed: bool = False  # The existing output then has translations without their sources.
    checked: list[Checked] = field(default_factory=list)
    untranslated: list[Untranslated] = field(default_factory=list)
    has_translations: bool = False  # This is true if the input is a catalogue with translations.
    kept: int = 0  # This counts the translations that the file or the existing output already had.
    obsolete: int = 0  # The existing output keeps this many entries that have left the file.
    outdated: int = 0  # This many of its entries were translated from a source that has changed.
    # At these places, the file and the existing output have different finished translations.
    conflicts: list[str] = field(default_factory=list)
    # At these places, somebody's work in the existing output has no room in the new one.
    displaced: list[str] = field(default_factory=list)
    # At these places, the output has again what it had for an earlier source.
    restored: list[str] = field(default_factory=list)
    _model: Model | None = None
    _line_end: str = "\n"
    _start: str = ""

    def text(self, declaration: str | None = None) -> str:
        """Return the file's decoded text, with LF at the end of each line.

        The pattern `declaration` finds the encoding's name in the text. That name becomes UTF-8.
        """
        beginning = self.data[:4096].decode("latin-1")
        encoding = self.encoding or (declaration and declared_encoding(beginning, declaration))
        text = "".join(decode_blocks(io.BytesIO(self.data), self.name, encoding))
        if "\0" in text:
            raise self.damaged(text, text.index("\0"), "text cannot hold a NUL character")
        if line_end := re.search(r"\r\n?|\n", text):
            self._line_end = line_end[0]
        self._start = _BOM if self.data.startswith(_BOM.encode()) else ""
        text = re.sub(r"\r\n?", "\n", text.removeprefix(_BOM))
        stated = re.search(declaration, text[:4096]) if declaration else None
        if stated and stated[1].lower() != "utf-8":
            text = f"{text[: stated.start(1)]}UTF-8{text[stated.end(1) :]}"
        return text

    def encoded(self, text: str) -> bytes:
        """Encode the text as UTF-8, with the file's own line ends."""
        return (self._start + text.replace("\n", self._line_end)).encode()

    def model(self, source: str | None = None, target: str | None = None) -> Model:
        """Return the model. The first call chooses it, given the languages that the file states."""
        self._model = self._model or self.choose_model(source, target)
        return self._model

    def catalogue_target(self, stated: Languages, existing: Languages = (None, None)) -> str:
        """Choose the model for a catalogue, and return its target language.

        `stated` and `existing` are the languages that the file and the existing output state. Any
        translations that they hold must be into the same language as the new ones.
        """
        if existing[1] and not stated[1]:
            with contextlib.suppress(NmtError):  # If the model lacks it, the error below says more.
                self.model(stated[0], existing[1])
        if not (target := self.model(*stated).languages[1]):
            raise NmtError(
                f"{self.name} must name its language, and the model does not. Give `target_lang`."
            )
        for way, ours, theirs in zip(("from", "into"), (stated[0], target), existing, strict=True):
            if self.existing and ours and theirs and not spellings_of(ours, [theirs]):
                raise CannotMergeError(
                    f"{self.existing.name} translates {way} {theirs}, and not {way} {ours}."
                )
        if self.has_translations and stated[1] and not spellings_of(target, [stated[1]]):
            raise NmtError(
                f"{self.name} holds translations into {stated[1]}, and not {target}. Check "
                "`target_lang`, or start from its template."
            )
        return target

    def note_draft(self, text: str) -> None:
        self.notes[content_hash(text)] = []

    def may_redo(self, drafts: Sequence[str]) -> bool:
        """Tell whether an entry has only nmt's own drafts, and is to be translated again."""
        hashes = list(map(content_hash, drafts))
        if is_own := bool(drafts) and all(each in self.earlier_notes for each in hashes):
            self.notes |= {each: [] for each in hashes}
        return is_own and self.redoes_drafts

    def leave(self, place: str, reason: str) -> None:
        """Record that the prose at `place` stays untranslated, so that the user is told."""
        self.untranslated.append(Untranslated(place, reason))

    def damaged(self, text: str, offset: int, problem: str) -> NmtError:
        line = text.count("\n", 0, offset) + 1
        return NmtError(f"{self.name}, line {line}: {problem}. Mend it, or export the file again.")
