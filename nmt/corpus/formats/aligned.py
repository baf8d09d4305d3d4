"""Two files, one for each language: plain lines, WMT's SGML, or IWSLT's XML."""

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from nmt.corpus.formats.reader import BLOCK_PAIRS, Block, TextFile, one_line
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.text.lines import MAX_LINE

_SEGMENT_TAG = re.compile(r"<(/?)seg\b([^<>]*)>", re.IGNORECASE)
_XML_MARKUP = re.compile(r"<!\[CDATA\[(.{0,10000}?)\]\]>|(&#?\w{1,10};)|</?[A-Za-z][^<>]*>")
_TALK_METADATA = re.compile(r"\s*</?(doc|url|keywords|speaker|talkid|reviewer|translator)\b")
_TALK_HEADING = re.compile(r"</?(title|description)>")


@dataclass(frozen=True)
class AlignedFiles:
    """Sentence n of one file with sentence n of the other."""

    files: tuple[TextFile, TextFile]

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        sides, done = [_sentences(file) for file in self.files], 0
        while True:
            sources, targets = (list(itertools.islice(side, BLOCK_PAIRS)) for side in sides)
            if len(sources) != len(targets):
                self._check_surplus(done, [sources, targets], sides)
                shared = min(len(sources), len(targets))
                sources, targets = sources[:shared], targets[:shared]
            if not sources:
                return
            numbers = range(done + 1, done + 1 + len(sources))
            yield Block(str(self.files[0]), numbers, sources, targets)
            done += len(sources)

    def _check_surplus(self, done: int, blocks: list[list[str]], rest: list[Iterator[str]]) -> None:
        """Editors often add blank lines at the very end. Any other surplus is an error."""
        shared = min(map(len, blocks))
        # A blank line on one side of the last pair shows that the two have already parted.
        harmless = not shared or len({bool(block[shared - 1].strip()) for block in blocks}) == 1
        counts = [done + shared] * 2
        for side, (block, more) in enumerate(zip(blocks, rest, strict=True)):
            for line in itertools.chain(block[shared:], more):
                counts[side] += 1
                harmless &= not line.strip()
        if not harmless:
            raise NmtError(
                f"{self.files[0]} has {counted(counts[0], 'line')} but {self.files[1]} has "
                f"{counts[1]:,}. Line n of one must translate line n of the other: find where "
                "they part. Only LF ends a line."
            )


def _sentences(file: TextFile) -> Iterator[str]:
    if file.suffix in (".sgm", ".sgml"):
        # WMT's SGML is not XML: it has bare ampersands and no entities, so nothing is unescaped.
        return _segments(file)
    if file.suffix == ".xml":
        # Not a parser, since IWSLT's files have bare ampersands beside their entities.
        return (one_line(_XML_MARKUP.sub(_unescaped, segment)) for segment in _segments(file))
    if ".tags." in file.name:  # IWSLT's training text has lines about each talk.
        lines = itertools.filterfalse(_TALK_METADATA.match, file.lines())
        return (_TALK_HEADING.sub("", line) for line in lines)
    return file.lines()


def _unescaped(markup: re.Match[str]) -> str:
    return markup[1] or html.unescape(markup[2] or "")


def _segments(file: TextFile) -> Iterator[str]:
    parts: list[str] | None = None  # Of the segment that is open.
    opened = size = 0
    for number, line in enumerate(file.lines(), 1):
        start = 0
        for tag in _SEGMENT_TAG.finditer(line):
            if bool(tag[1]) == (parts is None):
                raise _unbalanced(file, opened if parts is not None else number)
            if parts is not None:
                yield " ".join([*parts, line[start : tag.start()]]).strip()
                parts = None
            elif tag[2].endswith("/"):
                yield ""
            else:
                parts, opened, start, size = [], number, tag.end(), 0
        if parts is not None:
            parts.append(line[start:])
            if (size := size + len(line) + 1) > MAX_LINE:
                break
    if parts is not None:
        raise _unbalanced(file, opened)


def _unbalanced(file: TextFile, line: int) -> NmtError:
    return NmtError(
        f"{file}, line {line}: a <seg> without its </seg>, or the reverse. "
        "Mend it, or fetch the file again."
    )
