"""Decide what becomes of each file among those that a user names, and in their folders."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.documents.copier import Copier
from nmt.documents.file_formats import KEYED, KINDS, format_by_name, format_of
from nmt.documents.formats.markdown_anchors import anchors_linked_in, page_name
from nmt.documents.history import has_history
from nmt.documents.inline_codes import has_letters, written
from nmt.documents.localised_names import translations_among
from nmt.documents.translation_job import Job
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent
from nmt.storage.files import file_hash
from nmt.storage.outputs import Inputs, is_among, output_file
from nmt.storage.written import DocumentOutput, note_written
from nmt.text.directions import listed

# Programs read these files, though their suffixes are those of documents.
_FOR_PROGRAMS = re.compile(
    r"(?i)(robots|requirements.*|constraints|cmakelists|ads|security|licen[cs]e|copying)\.txt"
    r"|(.*config.*|package.*|composer|mkdocs|.*compose|manifest|pubspec|openapi|swagger)\.\w+"
)
_OF_STRINGS = re.compile(
    r"(?i)(?<![a-z])(locales?|i18n|l10n|langs?|languages|translations?|messages|strings)(?![a-z])"
)
# Text for people has two words, or starts with a capital.
_LIKE_TEXT = re.compile(r"\w[,.!?]? +\S|^[^\W\da-z_]")
_NOT_THE_USERS = ("node_modules", "__pycache__")
_SAMPLE_BYTES = 10_000_000
_MOST_NEIGHBOURS = 1000


class Item(NamedTuple):
    source: Path
    output: Path
    is_copied: bool = False  # A picture or a style sheet is copied, so that links to it work.


def items_of(
    inputs: Sequence[Path],
    output: Path,
    languages: Sequence[str],
    reporter: Reporter,
    others: Inputs,
) -> list[Item]:
    """List the files for an output folder. They keep their places relative to each other.

    `languages` are those that the sources may be in. `others` are files such as the memory, which
    may lie in a folder but are no part of it.
    """
    places = [Path(os.path.abspath(each)) for each in inputs]  # noqa: PTH100
    root = Path(os.path.commonpath([each if each.is_dir() else each.parent for each in places]))
    items: dict[Path, Item] = {}
    for given, place in zip(inputs, places, strict=True):
        given.stat()  # A mistyped name is reported before any work.
        if given.resolve() == output.resolve():
            raise NmtError(f"{output} is one of the inputs. Choose another `output`.")
        for file in _sources_in(given, output, languages, reporter) if given.is_dir() else [given]:
            if file != given and is_among(file, others):
                continue
            relative = place.relative_to(root) / file.relative_to(given)
            is_copied = file != given and not _has_prose(file, Path(place.name) / relative)
            is_template = relative.suffix.lower() == ".pot"
            target = output / (relative.with_suffix(".po") if is_template else relative)
            if target in items and not items[target].source.samefile(file):
                raise NmtError(
                    f"{items[target].source} and {file} would both become {target}. Name only one."
                )
            items[target] = Item(file, target, is_copied)
    sources = {item.source.resolve() for item in items.values()}
    if clash := next((each for each in items if each.resolve() in sources), None):
        raise NmtError(f"{clash} would overwrite one of the inputs. Choose another `output`.")
    if all(item.is_copied for item in items.values()):
        raise NmtError(
            f"{inputs[0]} holds no file to translate. Check the path, or name the files."
        )
    return list(items.values())


def _sources_in(
    folder: Path, output: Path, languages: Sequence[str], reporter: Reporter
) -> Iterator[Path]:
    """Yield a folder's files, without those that are translations of others."""
    files = dict.fromkeys(each.relative_to(folder) for each in _files_in(folder, output, reporter))
    translated, left_out = translations_among(files, languages), dict[Path, None]()
    for file in files:
        format = format_by_name(file.name)
        place = next((each for each in (*file.parents, file) if each in translated), None)
        # A PO or XLIFF file holds its own source, whichever language it is named for.
        if place is None or (format and KINDS[format].merges == "by source"):
            yield folder / file
        else:
            left_out[folder / place] = None
    if left_out:
        reporter.note(
            f"Leaving out {listed(left_out, 10)}: by the name, each is a translation already. If "
            "one is not, name it."
        )


def _files_in(folder: Path, output: Path, reporter: Reporter) -> Iterator[Path]:
    """Yield all files but hidden ones, nmt's own outputs, and links that lead out of the folder."""
    root, waiting = folder.resolve(), sorted(folder.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        if (
            path.name.startswith((".", "~$"))
            or path.name.endswith("~")
            or path.name in _NOT_THE_USERS
        ):
            continue
        if path.resolve() == output.resolve():
            continue
        if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(root)):
            reporter.warn(f"Leaving out the link {path}. To follow it, name it.")
        elif has_history(path) and not has_history(folder):
            reporter.note(f"Leaving out {path}, which is a translation.")
        elif path.is_dir():
            waiting += sorted(path.iterdir(), reverse=True)
        elif path.is_file():
            yield path


def _has_prose(file: Path, relative: Path) -> bool:
    """Tell whether a file in a folder is to be translated. JSON, YAML and XML may be settings."""
    format = format_by_name(file.name)
    if format not in ("text", *KEYED):
        return bool(format)
    is_among_strings = _OF_STRINGS.search(str(relative)) or file.suffix.lower() == ".arb"
    if _FOR_PROGRAMS.fullmatch(file.name) and not (is_among_strings and format != "text"):
        return False
    if format == "text" or (is_among_strings and format != "android"):
        return True
    try:
        with file.open("rb") as stream:
            data = stream.read(_SAMPLE_BYTES)
        if format == "android":
            return format_of(file.name, data) in ("android", "xliff") and b"<string" in data
        job = Job(str(file), data, Copier((None, None)).choose, Silent())
        texts = [written(each.pieces) for each in KEYED[format](job.text(), job).values]
    except NmtError:
        return format != "android"  # Its translation then names the damage.
    except OSError:
        return True
    like_text = sum(bool(_LIKE_TEXT.search(text)) and has_letters(text) for text in texts)
    return 2 * like_text > len(texts)


def copy(item: Item, inputs: Inputs, reporter: Reporter) -> None:
    """Copy a file, unless somebody has put another in its place, such as a translated picture."""
    output = DocumentOutput.at(item.output, [*inputs, item.source])
    if output.found == file_hash(item.source):
        return
    if not output.is_replaceable:
        reporter.note(f"Keeping {item.output}, which is not a copy that nmt made.")
        return
    with item.source.open("rb") as source, output_file(item.output, output.inputs) as stream:
        shutil.copyfileobj(source, stream)
    note_written(item.output, "", reporter)


class Links:
    """This class holds the anchors that the pages link to, and the pages beside the inputs."""

    def __init__(self, inputs: Sequence[Path], items: Sequence[Item]) -> None:
        self._anchors: dict[str, set[str]] = {}
        folders = {Path(os.path.abspath(each)).parent for each in inputs}  # noqa: PTH100
        beside = (itertools.islice(each.glob("*.md"), _MOST_NEIGHBOURS) for each in folders)
        for page in {*(item.source for item in items), *itertools.chain(*beside)}:
            if format_by_name(page.name) in ("markdown", "html") and page.is_file():
                with (
                    contextlib.suppress(OSError),
                    page.open(errors="replace", encoding="utf-8") as text,
                ):
                    for name, anchors in anchors_linked_in(text.read(_SAMPLE_BYTES)).items():
                        self._anchors.setdefault(name, set()).update(anchors)

    def anchors_for(self, page: Path) -> set[str]:
        names = [page_name(page.name)]
        if names == ["index"]:  # A link may name only the page's folder.
            names.append(page_name(page.absolute().parent.name))
        return {anchor for name in names for anchor in self._anchors.get(name, ())}
