"""What goes into a metric, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nmt.text import read_blocks, read_lines


@dataclass(frozen=True)
class Text:
    """Lines, and what to call them in a message."""

    name: str
    lines: Sequence[str]

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> "Text":
        return cls(str(path), list(read_lines(path, encoding)))

    @classmethod
    def from_stream(cls, stream: Any, name: str, encoding: str | None = None) -> "Text":
        return cls(name, [line for block in read_blocks(stream, name, encoding) for line in block])


@dataclass(frozen=True)
class Score:
    name: str
    score: float
    signature: str
    figures: dict[str, float] = field(default_factory=dict)  # What should be read beside it.

    def __str__(self) -> str:
        beside = ", ".join(f"{key} {round(value, 2):,}" for key, value in self.figures.items())
        return f"{self.name} = {self.score:.2f}{f' ({beside})' if beside else ''}"
