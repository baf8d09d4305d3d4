"""Turn two documents, or two folders of them, into pairs of sentences."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from nmt.errors import NmtError, explain_os_error
from nmt.formats.extra_columns import DOUBTFUL
from nmt.mining.alignment import Alignment, align_sentences
from nmt.mining.collection import SUFFIXES, files_of, other_files, pair_by_name
from nmt.mining.extraction import Text, read_text
from nmt.mining.pairing import pair_documents, without_boilerplate
from nmt.mining.sides import join
from nmt.mining.similarity import Encoder
from nmt.progress import Reporter, counted
from nmt.storage.files import Location
from nmt.text.directions import listed
from nmt.text.lines import check_encoding

_MOST_NAMED = 10  # A note lists this many files that are no documents.


class Pair(NamedTuple):
    """A pair is one row of the table: some sentences, their translation, and where both stand."""

    source: str
    target: str
    score: float  # This is the probability that exactly these sentences belong together.
    document: str  # This is the source's path below its folder.
    source_sentences: list[int]  # These count from 0 within the document.
    target_sentences: list[int]
    target_document: str
    source_place: str  # A place is such as "line 12" or "paragraph 3".
    target_place: str


class AlignedDocument(NamedTuple):
    names: tuple[str, str]
    texts: tuple[Text, Text]
    alignment: Alignment

    def rows(self) -> list[Pair]:
        """Return a row for each link. A sentence without a partner has an empty other side."""
        rows = []
        for *runs, score in self.alignment.links:
            (source, ours, here), (target, theirs, there) = map(_passage, self.texts, runs)
            name, other_name = self.names
            rows.append(
                Pair(source, target, round(score, 3), name, ours, theirs, other_name, here, there)
            )
        return rows


@dataclass(frozen=True)
class Bitext:
    """A bitext is the result of aligning: the pairs, and the documents that gave none."""

    documents: list[AlignedDocument]
    left_out: dict[Path, str]  # Each damaged or unpaired document has a message that says why.
    files: list[Path]  # These are all the documents that were found.

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        rows = (row for document in self.documents for row in document.rows())
        return [row for row in rows if row.source and row.target]

    @property
    def summary(self) -> str:
        alone = sum(len(each.alignment.links) for each in self.documents) - len(self.pairs)
        doubtful = sum(pair.score < DOUBTFUL for pair in self.pairs)
        return (
            f"Found {counted(len(self.pairs), 'pair')} in "
            f"{counted(len(self.documents), 'document')}, with {doubtful:,} doubtful. "
            f"That leaves {counted(alone, 'sentence')} without a partner."
        )


def _passage(text: Text, run: range) -> tuple[str, list[int], str]:
    sentences = [text.document.sentences[n] for n in run]
    return join(sentences), [text.numbers[n] for n in run], text.places[run[0]] if run else ""


def align_documents(
    source: Path,
    target: Path,
    languages: tuple[str, str],
    *,
    presplit: bool = False,
    encoding: str | None = None,
    dictionary: Sequence[tuple[str, str]] = (),
    encoder: Location | None = None,
    device: str | None = None,
    reporter: Reporter,
) -> Bitext:
    """Read, pair and align the documents. Warn of each that is left out, and fail if all are."""
    check_encoding(encoding or "utf-8")
    files = _found(source, target, languages, reporter)
    texts: tuple[list[Text], list[Text]] = [], []
    left_out: dict[Path, str] = {}
    with reporter.task("Reading", "documents", sum(map(len, files))) as advance:
        for side, file in [(n, each) for n in (0, 1) for each in files[n]]:
            try:
                text = read_text(file, languages, side, presplit, encoding, reporter)
                if not text.document.sentences:
                    raise NmtError(f"{file} has no text.")
                texts[side].append(text)
            except (NmtError, OSError) as error:
                problem = explain_os_error(error) if isinstance(error, OSError) else str(error)
                left_out[file] = problem if str(file) in problem else f"{file}, {problem}"
                if not source.is_dir():
                    raise NmtError(left_out[file]) from None
            advance(1)

    names = [
        [_name(text.path, root) for text in own]
        for root, own in zip((source, target), texts, strict=True)
    ]
    named = pair_by_name(names[0], names[1], languages) if source.is_dir() else [(0, 0)]
    encode = None
    if encoder and all(texts):
        from nmt.mining.models import load_encoder  # Only an encoder needs torch.

        encode = load_encoder(encoder, languages, device=device, reporter=reporter)
    alignments = _paired_and_aligned(texts, named, dictionary, encode, reporter)
    left_out |= _unpaired(texts, alignments)
    documents = [
        AlignedDocument((str(names[0][s]), str(names[1][t])), (texts[0][s], texts[1][t]), alignment)
        for (s, t), alignment in sorted(alignments.items())
        if not alignment.problem
    ]
    if not (documents or source.is_dir()):
        raise NmtError(f"{left_out[source]} Check that one is the other's translation.")
    for problem in dict.fromkeys(left_out.values()):
        reporter.warn(problem)
    if not documents:
        raise NmtError(f"No document in {source} has a translation in {target}.")
    bitext = Bitext(documents, left_out, [*files[0], *files[1]])
    by_content = [
        pair for pair in sorted(alignments.keys() - named) if not alignments[pair].problem
    ]
    if by_content:
        pairs = listed((f"{names[0][s]} with {names[1][t]}" for s, t in by_content), _MOST_NAMED)
        reporter.note(
            f"Paired {counted(len(by_content), 'document')} by content, and not by name: {pairs}."
        )
    reporter.note(bitext.summary)
    return bitext


def _found(
    source: Path, target: Path, languages: tuple[str, str], reporter: Reporter
) -> tuple[list[Path], list[Path]]:
    files = files_of(source, target, languages)
    for folder, language, own in zip((source, target), languages, files, strict=True):
        if not own:
            named = f" whose name has {language} in it" if source.samefile(target) else ""
            raise NmtError(f"{folder} has no document{named}. nmt reads {', '.join(SUFFIXES)}.")
    if others := other_files(source, target, [*files[0], *files[1]]):
        reporter.warn(
            f"Skipping {counted(len(others), 'file')} of no known format or language: "
            f"{listed(others, _MOST_NAMED)}."
        )
    return files


def _name(file: Path, root: Path) -> PurePath:
    """Name a file by its path below the root. Bytes that are no UTF-8 cannot stand in a table."""
    name = (file.relative_to(root) if root.is_dir() else Path(file.name)).as_posix()
    return PurePath(name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def _paired_and_aligned(
    texts: tuple[list[Text], list[Text]],
    named: list[tuple[int, int]],
    dictionary: Sequence[tuple[str, str]],
    encoder: Encoder | None,
    reporter: Reporter,
) -> dict[tuple[int, int], Alignment]:
    """Align the documents whose names match, and pair the rest and the misnamed by content."""
    sources, targets = ([text.document for text in own] for own in texts)

    def aligned(pairs: list[tuple[int, int]]) -> dict[tuple[int, int], Alignment]:
        documents = [(sources[s], targets[t]) for s, t in pairs]
        found = align_sentences(
            documents, dictionary=dictionary, encoder=encoder, reporter=reporter
        )
        return dict(zip(pairs, found, strict=True))

    alignments = aligned(named)
    related = [pair for pair in named if not alignments[pair].problem]
    ours, theirs = (sorted({*range(len(texts[n]))} - {pair[n] for pair in related}) for n in (0, 1))
    was_tried = len(ours) == len(theirs) == 1 and (ours[0], theirs[0]) in alignments
    if was_tried or not (ours and theirs):
        return alignments
    own_sources, own_targets = map(without_boilerplate, (sources, targets))
    found = pair_documents(
        [own_sources[n] for n in ours],
        [own_targets[n] for n in theirs],
        dictionary=dictionary,
        encoder=encoder,
        reporter=reporter,
    )
    if found:  # All are aligned again, since each learns from the others.
        alignments |= aligned([*related, *((ours[s], theirs[t]) for s, t, _ in found)])
    return alignments


def _unpaired(
    texts: tuple[list[Text], list[Text]], alignments: dict[tuple[int, int], Alignment]
) -> dict[Path, str]:
    """Say of each document that gives no pair why that is."""
    problems = {text.path: f"{text.path} has no translation." for own in texts for text in own}
    paired = set[Path]()
    for (s, t), alignment in alignments.items():
        paths = texts[0][s].path, texts[1][t].path
        if alignment.problem:
            problem = f"{paths[0]} and {paths[1]} give no pairs: {alignment.problem}."
            problems |= dict.fromkeys(paths, problem)
        else:
            paired.update(paths)
    return {path: problem for path, problem in problems.items() if path not in paired}
