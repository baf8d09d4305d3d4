"""Find parallel files and read them as sentence pairs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from nmt.errors import NmtError
from nmt.progress import counted
from nmt.storage import bundled
from nmt.text import read_lines

Pair = tuple[str, str]

BUNDLED = "bundled:"  # Starts a prefix that lies inside the package.


def names_for(prefix: str, lang: str) -> list[str]:
    return [f"{prefix}.{lang}", f"{prefix}.{lang}.gz"]


def find_side(prefix: str, lang: str) -> Path:
    """The file that holds the `lang` side of `prefix`."""
    if prefix.startswith(BUNDLED):
        prefix = str(bundled(prefix.removeprefix(BUNDLED)))
    for name in names_for(prefix, lang):
        if Path(name).is_file():
            return Path(name)
    remedy = f"Give the path without its language code: PREFIX stands for PREFIX.{lang}."
    if Path(prefix).is_file():
        remedy += f" Did you mean {Path(prefix.removesuffix('.gz')).with_suffix('')}?"
    raise NmtError(f"{prefix}.{lang} does not exist. {remedy}")


def read_pairs(source: Path, target: Path) -> Iterator[Pair]:
    """Line n of one file with line n of the other. Unequal lengths are an error at the end."""
    pairs = itertools.zip_longest(read_lines(source), read_lines(target))
    for paired, (source_line, target_line) in enumerate(pairs):
        if source_line is None or target_line is None:
            longer = paired + 1 + sum(1 for _ in pairs)
            counts = (paired, longer) if source_line is None else (longer, paired)
            raise NmtError(
                f"{source} has {counted(counts[0], 'line')} but {target} has {counts[1]:,}. "
                "Line n of one must translate line n of the other: find where they part. "
                "Only LF ends a line."
            )
        yield source_line, target_line
