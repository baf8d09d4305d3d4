"""Read the entries of a PO catalogue, each with its place in the text."""

import codecs
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from nmt.documents.job import Job

CHARSET = r"Content-Type:[^\n]*charset=([\w-]+)"
_STRING = r'"((?:[^"\\\n]|\\[abfnrtv"\'\\0-7]|\\x[0-9A-Fa-f]{2})*+)"'
_FIELD = re.compile(rf"(msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)((?:\s*+{_STRING})++)")
_COMMENTS = re.compile(r"(?:\s++|#.*+)*+")
_ORDER = re.compile(r"(msgctxt )?msgid (msgstr|msgid_plural( msgstr\[\d+\])+)")
_ESCAPES = str.maketrans(
    dict(zip('\\"\a\b\f\n\r\t\v', (f"\\{x}" for x in '\\"abfnrtv'), strict=True))
)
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


def read_entries(text: str, job: Job) -> list[Entry]:
    """Return a catalogue's entries, with the header but without obsolete entries."""
    if not (entries := list(_entries(text, job))):
        raise job.damaged(text, 0, "there is no msgid, so this is not a PO catalogue")
    return entries


def header_fields(entries: list[Entry]) -> dict[str, str]:
    text = next((each.text("msgstr") for each in entries if each.is_header), "")
    return dict(re.findall(r"(?m)^([\w-]+):[ \t]*(.*)$", text))


def with_header_fields(header: str, values: dict[str, str]) -> str:
    """Return the text of a header, with these fields changed in place or added."""
    lines = header.removesuffix("\n").split("\n") if header else []
    for key, value in values.items():
        index = next((i for i, x in enumerate(lines) if x.startswith(f"{key}:")), len(lines))
        lines[index : index + 1] = [f"{key}: {value}"]
    return "".join(f"{line}\n" for line in lines)


def _entries(text: str, job: Job) -> Iterator[Entry]:
    position = 0
    while (comments := _COMMENTS.match(text, position)) and comments.end() < len(text):
        entry = Entry(re.split(r"(?m)^#~.*", comments[0])[-1], position := comments.end())
        while found := _FIELD.match(text, position):
            if entry.targets and not found[1].startswith("msgstr["):
                break
            if found[1] in entry.fields:
                raise job.damaged(text, position, f"one entry has a second {found[1]}")
            escaped = "".join(re.findall(_STRING, found[2])).encode()
            value = codecs.escape_decode(escaped)[0].decode(errors="replace")
            entry.fields[found[1]] = Field(value, *found.span())
            position = _after_white_space(text, found.end())
        if not _ORDER.fullmatch(" ".join(entry.fields)):
            raise job.damaged(text, position, "this is not PO syntax (`msgfmt -c` can say more)")
        position = entry.end
        yield entry


def _after_white_space(text: str, position: int) -> int:
    match = re.compile(r"\s*").match(text, position)
    return match.end() if match else position


def as_field(keyword: str, text: str) -> str:
    """Write a field, wrapped as gettext's tools wrap it: after each line end, and between words."""
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    lines = [line.translate(_ESCAPES) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len(whole := "".join(lines)) < _LINE_WIDTH:
        return f'{keyword} "{whole}"'
    return "\n".join([f'{keyword} ""', *(f'"{x}"' for line in lines for x in wrapper.wrap(line))])
