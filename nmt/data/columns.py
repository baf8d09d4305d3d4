"""Store the cells of a table's extra columns beside the token files, and read them by number.

A column is stored like a side of the corpus, with the bytes of a cell in place of a sentence's ids.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nmt.data.array_files import SentenceFiles
from nmt.data.token_files import Ints, Sentences, write_sentences
from nmt.text.lines import encode_lines, read_file_blocks

CELL_TYPE = "u1"
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def write_column(prefix: Path, text: Path) -> None:
    def blocks() -> Iterator[Sentences]:
        for cells in read_file_blocks(text):
            data = np.frombuffer(encode_lines(cells), CELL_TYPE)
            yield Sentences(data, np.append(0, np.flatnonzero(data == ord("\n")) + 1))

    write_sentences(prefix, blocks(), CELL_TYPE)


def read_cells(column: SentenceFiles, numbers: Ints) -> list[str]:
    return column.take(numbers).ids.tobytes().decode().split("\n")[:-1]


def weight_of(cell: str) -> float:
    """Read a pair's weight. An empty cell means 1, and anything but a usable number gives NaN."""
    if _THOUSANDS.fullmatch(cell):  # This may be a decimal comma or a separator of thousands.
        return math.nan
    try:
        weight = float(cell.replace(",", ".") or 1)
    except ValueError:
        return math.nan
    return weight if 0 <= weight < 1e6 else math.nan
