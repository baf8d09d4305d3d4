"""Split tab-separated lines into cells, where a quotation mark may be mere text."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator

_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_LINES_IN_A_CELL = 20

Lines = Iterable[tuple[int, str]]  # Each line comes with its number.
Row = tuple[int, list[str]]  # A row has the number of its first line, and its cells.


def tsv_rows(lines: Lines, separator: str, width: int) -> Iterator[Row]:
    """Yield a row per line. Only a wholly quoted cell that completes a short row may span lines."""
    remaining = iter(lines)
    ahead: collections.deque[tuple[int, str]] = collections.deque()
    while line := (ahead.popleft() if ahead else next(remaining, None)):
        number, text = line
        cells = text.split(separator)
        if '"' not in text:
            yield number, cells
            continue
        if len(cells) > width and len(merged := _quoted_cells(text, separator)) == width:
            cells = merged
        elif cells[-1].startswith('"') and cells[-1].count('"') % 2:
            ahead += itertools.islice(remaining, _LINES_IN_A_CELL - len(ahead))
            for count, (_, more) in enumerate(ahead, 1):
                text += f"\n{more}"
                if text.count(separator) >= width:
                    break
                joined = text.split(separator)
                if len(joined) == width and all(_QUOTED.fullmatch(c) for c in joined if "\n" in c):
                    cells = joined
                    for _ in range(count):
                        ahead.popleft()
                    break
        yield number, [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]


def _quoted_cells(text: str, separator: str) -> list[str]:
    """Split `text` at each separator that is not inside a wholly quoted cell."""
    cells, start = [], 0
    while start <= len(text):
        quoted = _QUOTED.match(text, start)
        end = quoted.end() if quoted else -1
        if end != len(text) and not (quoted and text.startswith(separator, end)):
            end = found if (found := text.find(separator, start)) >= 0 else len(text)
        cells.append(text[start:end])
        start = end + len(separator)
    return cells
