"""Read the entries of a PO catalogue, each with its place in the text, and write their fields."""

import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from nmt.errors import NmtError

# This makes the error for a text, an offset in it, and the problem there.
Damaged = Callable[[str, int, str], NmtError]

CHARSET = r"Content-Type:[^\n]*charset=([\w-]+)"
_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_FIELD = re.compile(
    r"(?P<field>(?P<key>msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)"
    rf"(?:\s*+{_STRING.pattern})++)\s*+"
)
_BYTE = re.compile(r"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9A-Fa-f]{1,2}))")
# A line end stands between two strings of one field. A character's bytes may run across it.
_ESCAPE = re.compile(rf"(?P<bytes>(?:{_BYTE.pattern}\n*)+)|\\.|\n")
_COMMENTS = re.compile(r"(?:\s++|#.*+)*+")
_ORDER = re.compile(r"(msgctxt )?msgid (msgstr|msgid_plural( msgstr\[\d+\])+)")
_ESCAPED = dict(zip('\\"\a\b\f\n\r\t\v', (f"\\{x}" for x in '\\"abfnrtv'), strict=True))
_ESCAPES = str.maketrans(_ESCAPED)
_UNESCAPED = {escape: x for x, escape in _ESCAPED.items()} | {r"\'": "'", r"\?": "?", "\n": ""}
_LINE_WIDTH = 77


@dataclass
class Field:
    text: str
    start: int
    end: int


@dataclass(eq=False)
class Entry:
    comments: str  # These exclude the comments of an obsolete entry before this one.
    start: int  # This is the offset after the comments.
    fields: dict[str, Field] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str | None, str]:
        """gettext looks the entry up by this key. An empty context is not the same as none."""
        return self.text("msgctxt") if "msgctxt" in self.fields else None, self.text("msgid")

    @property
    def is_header(self) -> bool:
        return self.key == (None, "")

    @property
    def targets(self) -> list[Field]:
        return [each for key, each in self.fields.items() if key.startswith("msgstr")]

    @property
    def translations(self) -> list[str]:
        """Return the entry's translated forms, without the empty ones."""
        return [each.text for each in self.targets if each.text]

    @property
    def end(self) -> int:
        return self.targets[-1].end

    @property
    def flags(self) -> list[str]:
        flags = ",".join(re.findall(r"(?m)^\s*#,(.*)", self.comments)).split(",")
        return list(filter(None, map(str.strip, flags)))

    def text(self, key: str) -> str:
        return self.fields[key].text if key in self.fields else ""


def read_entries(text: str, damaged: Damaged) -> list[Entry]:
    """Return a catalogue's entries, with the header but without obsolete entries."""
    if not (entries := list(parse_entries(text, damaged))):
        raise damaged(text, 0, "there is no msgid, so this is not a PO catalogue")
    return entries


def with_obsolete_entries(text: str) -> str:
    """Turn the marks of obsolete entries into spaces, so that they parse, and no offset changes."""
    text = re.sub(r"(?m)^#~(?=\|)", " #", text)
    text = re.sub(r'(?m)^#~(?=[ \t]*(msg|"))', "  ", text)
    return re.sub(r"(?m)^#~", "# ", text)


def is_obsolete(entry: Entry, marked_text: str) -> bool:
    """Look for the entry's mark in the text that `with_obsolete_entries` was given."""
    return marked_text.startswith("#~", marked_text.rfind("\n", 0, entry.start) + 1)


def header_fields(entries: Iterable[Entry]) -> dict[str, str]:
    text = next((each.text("msgstr") for each in entries if each.is_header), "")
    return dict(re.findall(r"(?m)^([\w-]+):[ \t]*(.*)$", text))


def with_header_fields(header: str, values: dict[str, str]) -> str:
    """Return the text of a header, with these fields changed in place or added."""
    lines = header.removesuffix("\n").split("\n") if header else []
    for key, value in values.items():
        index = next((i for i, x in enumerate(lines) if x.startswith(f"{key}:")), len(lines))
        lines[index : index + 1] = [f"{key}: {value}"]
    return "".join(f"{line}\n" for line in lines)


def parse_entries(
    text: str, damaged: Damaged, encoding: str = "utf-8", errors: str = "replace"
) -> Iterator[Entry]:
    """Yield the entries. `encoding` and `errors` decode bytes that are written as escapes."""

    def unescaped(escape: re.Match[str]) -> str:
        if not escape["bytes"]:
            return _UNESCAPED.get(escape[0], escape[0])  # An unknown escape stays as it is.
        codes = _BYTE.findall(escape[0])
        data = bytes(int(octal, 8) if octal else int(other, 16) for octal, other in codes)
        return data.decode(encoding, errors)

    position = 0
    while (comments := _COMMENTS.match(text, position)) and comments.end() < len(text):
        entry = Entry(re.split(r"(?m)^#~.*", comments[0])[-1], position := comments.end())
        key = ""
        while found := _FIELD.match(text, position):
            if key.startswith("msgstr") and not found["key"].startswith("msgstr["):
                break
            if (key := found["key"]) in entry.fields:
                raise damaged(text, position, f"one entry has a second {key}")
            value = _ESCAPE.sub(unescaped, "\n".join(_STRING.findall(found["field"])))
            entry.fields[key], position = Field(value, *found.span("field")), found.end()
        if not _ORDER.fullmatch(" ".join(entry.fields)):
            raise damaged(text, position, "this is not PO syntax (`msgfmt -c` can say more)")
        position = entry.fields[key].end
        yield entry


def as_field(keyword: str, text: str) -> str:
    """Write a field, wrapped as gettext's tools wrap it: after each line end, and between words."""
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    lines = [line.translate(_ESCAPES) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len(whole := "".join(lines)) < _LINE_WIDTH:
        return f'{keyword} "{whole}"'
    return "\n".join([f'{keyword} ""', *(f'"{x}"' for line in lines for x in wrapper.wrap(line))])
