"""A format reads a file into a `Document`. Any number of those are then translated together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nmt.documents.inline_codes import Piece, Unit
from nmt.documents.long_units import LongUnit
from nmt.documents.pipeline import Checked, Model, translate_units
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from nmt.errors import NmtError

# The model gets about this much text at once, which fills its batches and bounds the memory.
CHUNK_CHARACTERS = 400_000
_WHY_KEPT = "its translation would break the file's structure"


@dataclass(eq=False)
class Document:
    job: Job
    texts: list[Edits]  # Only an archive has several.
    # This parses a text, and returns what a translation must not change. It may raise NmtError.
    structure_of: Callable[[str], object]
    assemble: Callable[[list[str]], bytes] | None = None  # By default the job encodes the text.
    checked: dict[Unit, list[Checked]] = field(default_factory=dict)

    def finished_texts(self) -> list[str]:
        """Write the translations into the texts, and tell the job of each sentence."""
        texts = list(map(self._with_its_structure, self.texts))
        for edits in self.texts:
            for unit in edits.units:
                rows = self.checked[unit]
                if unit not in edits.translations:
                    self.job.leave(unit.place, _WHY_KEPT)
                    rows = [row.flagged("structure") for row in rows]
                elif any("empty" in row.flags for row in rows):
                    self.job.leave(unit.place, "the model wrote nothing for a sentence")
                self.job.checked += rows
        return texts

    def finished(self) -> bytes:
        texts = self.finished_texts()
        if self.assemble:
            return self.assemble(texts)
        # A catalogue that is merged into an output keeps that output's line ends.
        return (self.job.existing or self.job).encoded(*texts)

    def _with_its_structure(self, edits: Edits) -> str:
        """Return the translated text, in which any unit that would break it keeps its source."""
        wanted = self.structure_of(edits.text)

        def is_sound(text: str) -> bool:
            try:
                return self.structure_of(text) == wanted
            except NmtError:
                return False

        if is_sound(text := edits.applied()):
            return text
        # Bisection finds the few units at fault. Each group joins those that have passed.
        offered, edits.translations = edits.translations, {}
        wanted, waiting = self.structure_of(edits.applied()), [list(offered)]
        while waiting:
            passed, group = edits.translations, waiting.pop()
            edits.translations = passed | {unit: offered[unit] for unit in group}
            if not is_sound(edits.applied()):
                edits.translations, half = passed, len(group) // 2
                waiting += [group[half:], group[:half]] if half else []
        return edits.applied()


class _Task(NamedTuple):
    document: Document
    edits: Edits
    unit: Unit
    long: LongUnit
    done: list[list[Piece]]  # These are the translations of the parts so far.


def translate_documents(documents: Sequence[Document]) -> None:
    """Translate the documents' units. Those with the same model share their batches."""
    by_model: dict[int, list[Document]] = {}
    for document in documents:
        by_model.setdefault(id(document.job.model()), []).append(document)
    for own in by_model.values():
        model = own[0].job.model()
        chunks = list(_chunks(own, model.languages[0] or "en"))
        for number, chunk in enumerate(chunks, 1):
            if chunks[1:]:
                own[0].job.reporter.note(f"Part {number} of {len(chunks)}.")
            _translate(chunk, model)


def _chunks(documents: Sequence[Document], language: str) -> Iterator[list[tuple[_Task, Unit]]]:
    chunk, size = [], 0
    for document in documents:
        for edits in document.texts:
            for unit in edits.units:
                document.checked[unit] = []
                task = _Task(document, edits, unit, LongUnit(unit, language), [])
                for part in task.long.parts:
                    chunk.append((task, part))
                    size += sum(len(each) if isinstance(each, str) else 4 for each in part.pieces)
                    if size >= CHUNK_CHARACTERS:
                        yield chunk
                        chunk, size = [], 0
    yield from filter(None, [chunk])


def _translate(chunk: Sequence[tuple[_Task, Unit]], model: Model) -> None:
    known = [task.document.job.known for task, _ in chunk]
    results = translate_units([part for _, part in chunk], model, known=known)
    for ((document, edits, unit, long, done), _), result in zip(chunk, results, strict=True):
        rows = document.checked[unit]
        rows += result.checked
        done.append(result.pieces)
        is_broken = any("structure" in row.flags for row in rows[-1:])
        if len(done) == len(long.parts) and not is_broken:
            edits.translations[unit] = long.joined(done)
            if rows and all(row.origin == "memory" and not row.flags for row in rows):
                edits.remembered.add(unit)
