"""Find the documents of each language in two files or folders, and match them by name."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import regex

from nmt.errors import NmtError
from nmt.formats.keyed import key_pattern
from nmt.formats.reader import TextFile, suffix_of
from nmt.formats.segments import kind_of_document
from nmt.text.compression import without_compression
from nmt.text.languages import closeness, language_of, names_in
from nmt.text.sentences import sentence_ends

# Files with these suffixes hold prose in one language. The others are catalogues and plain text.
_PROSE = (".docx", ".html", ".htm", ".xhtml", ".md", ".markdown", ".mdx", ".srt", ".vtt")
SUFFIXES = (*_PROSE, ".txt", ".po", ".pot", ".xlf", ".xliff")
# A word of a name may go on with a script or a region, as zh-Hans and pt_BR do.
_WORD = regex.compile(r"([\p{L}\p{M}]+)(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2})(?![\p{L}\d]))?|\d+")
_SAMPLE_LINES = 200


def are_documents(source: Path, target: Path, languages: tuple[str, str]) -> bool:
    """Tell whether two files or folders hold documents, whose lines cannot be paired in order."""
    with contextlib.suppress(NmtError, OSError):
        sides = files_of(source, target, languages)
        if source.is_dir():
            suffixes = _PROSE if source.samefile(target) else (*_PROSE, ".txt")
            return all(any(suffix_of(file.name) in suffixes for file in side) for side in sides)
        return any(map(_is_prose, (source, target), languages)) or any(
            map(_is_running_text, (source, target), languages)
        )
    return False


def _is_prose(file: Path, language: str) -> bool:
    if (suffix := suffix_of(file.name)) in _PROSE:
        return not closeness(language, suffix[1:])
    return kind_of_document(TextFile(file).beginning()) in ("a web page", "a subtitle file")


def _is_running_text(file: Path, language: str) -> bool:
    """Tell whether most lines of a .txt file are paragraphs of several sentences."""
    if suffix_of(file.name) != ".txt":
        return False
    lines = filter(str.strip, TextFile(file, strict=False).lines())
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    if key_pattern(sample):  # Such lines are joined by their keys.
        return False
    return 2 * sum(bool(sentence_ends(line, language)) for line in sample) > len(sample)


def files_of(
    source: Path, target: Path, languages: tuple[str, str]
) -> tuple[list[Path], list[Path]]:
    """List the documents of each side. In one folder for both, their names tell the language."""
    for path in (source, target):
        if not path.exists():
            raise NmtError(f"{path} does not exist. Give two files, or two folders.")
    if source.is_dir() != target.is_dir():
        folder, file = (source, target) if source.is_dir() else (target, source)
        raise NmtError(f"{folder} is a folder, and {file} is not. Give two files, or two folders.")
    if not source.is_dir():
        if source.samefile(target):
            raise NmtError(f"{source} is given for both languages. Give its translation too.")
        return [source], [target]
    sides: tuple[list[Path], list[Path]] = [], []
    for side, (own, other) in enumerate([(source, target), (target, source)]):
        for file in _walk(own, other):
            named = _split_name(file.relative_to(own), languages)[1]
            is_ours = named[-1:] == [side] or not own.samefile(other)
            if is_ours and _is_readable(file, languages[side]):
                sides[side].append(file)
    return sides


def other_files(source: Path, target: Path, documents: Sequence[Path]) -> list[Path]:
    """List the files of the two folders that are not among `documents`."""
    found = {*_walk(source, target), *_walk(target, source)}
    return sorted(found - set(documents))


def _walk(folder: Path, without: Path) -> Iterator[Path]:
    """Yield the files below `folder` in order, except for hidden ones and those in `without`."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse) if folder.is_dir() else ():
        # macOS adds __MACOSX to archives, and Word keeps a ~$ file beside an open document.
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith((".", "__MACOSX")) or without.samefile(Path(parent, name)))
        )
        yield from (Path(parent, n) for n in sorted(names) if not n.startswith((".", "~$")))


def _is_readable(file: Path, language: str) -> bool:
    """Accept a known suffix, and the usual names of plain text: a.en, a.001 and a."""
    suffix = suffix_of(file.name)
    is_plain = not suffix.strip(".0123456789") or closeness(language, suffix[1:])
    return suffix in SUFFIXES or bool(is_plain)


def pair_by_name(
    sources: Sequence[PurePath], targets: Sequence[PurePath], languages: tuple[str, str]
) -> list[tuple[int, int]]:
    """Pair the names that are the same, or else the same apart from their language and format."""
    pairs: list[tuple[int, int]] = []
    for key_of in (
        lambda name: name,
        lambda name: (*_split_name(name, languages)[0], suffix_of(name.name)),
        lambda name: _split_name(name, languages)[0],
    ):
        having: dict[object, tuple[list[int], list[int]]] = {}
        for side, names in enumerate((sources, targets)):
            for number in set(range(len(names))) - {pair[side] for pair in pairs}:
                having.setdefault(key_of(names[number]), ([], []))[side].append(number)
        pairs += [(a[0], b[0]) for a, b in having.values() if len(a) == len(b) == 1]
    return sorted(pairs)


def _split_name(name: PurePath, languages: tuple[str, str]) -> tuple[tuple[str, ...], list[int]]:
    """Return the words of a path that name no language, and the sides that the others name."""
    text = unicodedata.normalize("NFC", without_compression(name.as_posix()))
    if (suffix := suffix_of(name.name)) in SUFFIXES:
        text = text[: -len(suffix)]
    words, sides = list[str](), list[int]()
    for match in _WORD.finditer(text):
        if (side := _side_named(match[0], match[1] or "", languages)) is None:
            words += re.split("[-_]", match[0].casefold().lstrip("0"))
        else:
            sides.append(side)
    return tuple(words), sides


def _side_named(whole: str, first_word: str, languages: tuple[str, str]) -> int | None:
    """Return the side whose language a word names, by a code or in English or its own words."""
    if not first_word:
        return None
    ranks = [
        closeness(language, whole)
        or closeness(language, first_word) / 2
        or any(
            names_in(speakers).get(first_word.casefold()) == language_of(language)
            for speakers in ("en", language)
        )
        for language in languages
    ]
    return ranks.index(max(ranks)) if max(ranks) else None
