"""A file of strings by key is a list of members, whatever its syntax."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nmt.documents.inline_codes import Piece
from nmt.documents.markup_tree import Node
from nmt.documents.translation_job import Job

Key = tuple[str, ...]  # This is the path from the root. A list's item has its index as its name.


@dataclass(eq=False)
class Member:
    key: Key
    start: int  # `start` and `end` span the name and the value.
    end: int
    value: tuple[int, int]
    separator: str  # This text would part the member from a new one beside it.
    pieces: list[Piece] = field(default_factory=list)  # A number has its own text here.
    is_prose: bool = False
    is_group: bool = False  # The value of a group holds other members.
    spelt: Callable[[list[Piece]], str] = str  # This writes a new value.

    @property
    def place(self) -> str:
        return f"key {'.'.join(self.key)}"


@dataclass
class KeyedFile:
    text: str
    members: list[Member]  # They are in the text's order, and a group precedes its own.
    comment: str  # This pattern finds a comment among the members.
    language: Member | None = None  # This member's value names the file's language.
    root: Node | None = None  # Only XML has one. Its members keep their own attributes.

    @property
    def values(self) -> list[Member]:
        return [each for each in self.members if not each.is_group and each is not self.language]

    @property
    def stated(self) -> str | None:
        return str(self.language.pieces[0]) if self.language else None


Parser = Callable[[str, Job], KeyedFile]


def line_before(text: str, offset: int) -> str:
    """Return the start of the offset's line, up to 200 characters of it."""
    return text[max(0, offset - 200) : offset].rpartition("\n")[2]
