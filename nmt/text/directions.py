"""Handle directions of translation, and lists of language codes as users write them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Languages = tuple[str | None, str | None]  # Either the source or the target may be left open.


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        """Name the direction for people and files. Never parse it: a code may hold a hyphen."""
        return f"{self.source}-{self.target}"

    @property
    def reversed(self) -> "Direction":
        return Direction(self.target, self.source)


def split_codes(text: str | None) -> list[str]:
    """Return the codes in a list such as de,fr,cs."""
    return [] if text is None else [code.strip() for code in text.split(",")]


def with_commas(value: Any) -> Any:
    """Join a list or tuple with commas, as options and settings have it. Leave other values."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def sources_of(directions: Iterable[Direction]) -> list[str]:
    return list(dict.fromkeys(each.source for each in directions))


def targets_of(directions: Iterable[Direction]) -> list[str]:
    return list(dict.fromkeys(each.target for each in directions))


def languages_of(directions: Iterable[Direction]) -> list[str]:
    return list(dict.fromkeys(code for each in directions for code in each))


def with_reverses(directions: Iterable[Direction]) -> list[Direction]:
    forwards = list(directions)
    return list(dict.fromkeys([*forwards, *(each.reversed for each in forwards)]))


def listed(items: Iterable[object], most: int | None = None) -> str:
    """Join the items with commas. Those after the first `most` are only counted."""
    names = list(map(str, items))
    more = f" and {len(names) - most:,} more" if most and names[most:] else ""
    return ", ".join(names[:most]) + more
