"""gettext's PO catalogues and POT templates.

Only empty translations and three header fields are written. polib would wrap every entry anew.
"""

import codecs
import functools
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from nmt.documents.edits import Edits
from nmt.documents.inline import Piece, Unit, written
from nmt.documents.job import Job
from nmt.documents.messages import counter_in
from nmt.documents.plurals import example_of, gettext_forms, gettext_header, where_one_is_said
from nmt.errors import NmtError
from nmt.formats.gettext import CREDITS
from nmt.text.languages import closeness, short_code, spellings_of

_STRING = r'"((?:[^"\\\n]|\\[abfnrtv"\'\\0-7]|\\x[0-9A-Fa-f]{2})*+)"'
_FIELD = re.compile(rf"(msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)((?:\s*+{_STRING})++)")
_COMMENTS = re.compile(r"(?:\s++|#.*+)*+")
_ORDER = re.compile(r"(msgctxt )?msgid (msgstr|msgid_plural( msgstr\[\d+\])+)")
_ESCAPES = str.maketrans(
    dict(zip('\\"\a\b\f\n\r\t\v', (f"\\{x}" for x in '\\"abfnrtv'), strict=True))
)
# In these kinds of format string, a lone % would be an error.
_PRINTF = re.compile(
    r"(c|objc|python|java-printf|javascript|php|perl|ruby|awk|lua|tcl|go|elisp|gcc-internal)-format"
)
_LOCALES = {"zh": "zh_CN", "zh-Hant": "zh_TW", "sr-Latn": "sr@latin"}  # gettext names no scripts.
_LONGEST_LABEL = 60  # In characters. A longer text has no key.
_LINE_WIDTH = 77


@dataclass
class _Field:
    text: str
    start: int
    end: int


@dataclass
class _Entry:
    comments: str  # Its own, and not those of an obsolete entry before it.
    start: int  # After them.
    fields: dict[str, _Field] = field(default_factory=dict)

    @property
    def targets(self) -> list[_Field]:
        return [each for key, each in self.fields.items() if key.startswith("msgstr")]

    @property
    def flags(self) -> list[str]:
        return re.findall(r"[\w+-]+", " ".join(re.findall(r"(?m)^\s*#,(.*)", self.comments)))

    def text(self, key: str) -> str:
        return self.fields[key].text if key in self.fields else ""


def translate_po(job: Job) -> bytes:
    edits = Edits(job.text(r"Content-Type:[^\n]*charset=([\w-]+)"))
    entries = list(_entries(edits.text, job))
    if not entries:
        raise job.damaged(edits.text, 0, "there is no msgid, so this is not a PO catalogue")
    header = None if entries[0].text("msgid") or entries[0].text("msgctxt") else entries.pop(0)
    job.kept = sum(any(each.text for each in entry.targets) for entry in entries)
    forms = _write_header(header, entries, edits, job)

    has_underscores = sum(bool(re.search(r"(^| )_[A-Z]", e.text("msgid"))) for e in entries) > 1
    for entry in entries:
        source = entry.text("msgid")
        if not source or CREDITS.fullmatch(source) or CREDITS.fullmatch(entry.text("msgctxt")):
            continue
        unit = functools.partial(
            Unit,
            place=edits.place(entry.start),
            is_format_string=any(map(_PRINTF.fullmatch, entry.flags)),
            accelerators="&_" if has_underscores and len(source) <= _LONGEST_LABEL else "&",
        )
        before = len(edits.units)
        if "msgid_plural" in entry.fields:
            _fill_plurals(entry, forms, unit, edits)
        elif not (target := entry.fields["msgstr"]).text:
            _fill("msgstr", target.start, target.end, unit([source]), edits)
        if len(edits.units) > before and "fuzzy" not in entry.flags:
            _mark_fuzzy(entry, edits)
    return job.encoded(edits.applied(job))


def _entries(text: str, job: Job) -> Iterator[_Entry]:
    position = 0
    while (comments := _COMMENTS.match(text, position)) and comments.end() < len(text):
        entry = _Entry(re.split(r"(?m)^#~.*", comments[0])[-1], position := comments.end())
        while found := _FIELD.match(text, position):
            if entry.targets and not found[1].startswith("msgstr["):
                break
            if found[1] in entry.fields:
                raise job.damaged(text, position, f"a second {found[1]} in one entry")
            escaped = "".join(re.findall(_STRING, found[2])).encode()
            value = codecs.escape_decode(escaped)[0].decode(errors="replace")
            entry.fields[found[1]] = _Field(value, *found.span())
            position = _after_white_space(text, found.end())
        if not _ORDER.fullmatch(" ".join(entry.fields)):
            raise job.damaged(text, position, "this is not PO syntax (`msgfmt -c` can say more)")
        position = entry.targets[-1].end
        yield entry


def _after_white_space(text: str, position: int) -> int:
    match = re.compile(r"\s*").match(text, position)
    return match.end() if match else position


def _write_header(
    header: _Entry | None, entries: list[_Entry], edits: Edits, job: Job
) -> list[list[int]]:
    """Settle the languages. The result has, for each plural form, the numbers that take it."""
    old = header.text("msgstr") if header else ""
    fields = dict(re.findall(r"(?m)^([\w-]+):[ \t]*(.*)$", old))
    stated = fields.get("Language", "").partition("@")[0].strip()
    # A catalogue in the language of its msgids is a template in all but name.
    is_template = not stated or (not job.kept and closeness(stated, "en") > 0)
    target = job.named_target(None, None if is_template else stated)
    is_in_target = bool(stated and spellings_of(target, [stated]))
    if job.kept and stated and not is_in_target:
        raise NmtError(
            f"{job.name} holds translations into {stated}, and not {target}. Check `target_lang`, "
            "or start from its template."
        )

    code = short_code(target)
    new = {} if is_in_target else {"Language": _LOCALES.get(code, code.replace("-", "_"))}
    rule = fields.get("Plural-Forms", "") if is_in_target or job.kept else ""
    if not (forms := gettext_forms(rule)):
        rule = gettext_header(target) or "nplurals=2; plural=(n != 1);"
        if not gettext_header(target) and any("msgid_plural" in each.fields for each in entries):
            job.reporter.warn(
                f"The plural forms of {target} are not known, so those of English are used. To "
                f"change that, set Language and Plural-Forms in the header of {job.name}."
            )
        new["Plural-Forms"], forms = rule, gettext_forms(rule)
    if "charset=" not in fields.get("Content-Type", ""):
        new["Content-Type"] = "text/plain; charset=UTF-8"

    text = old if old.endswith("\n") or not old else f"{old}\n"
    for key, value in new.items():
        text, count = re.subn(rf"(?m)^{key}:.*$", f"{key}: {value}", text)
        text += "" if count else f"{key}: {value}\n"
    if not header:
        edits.replace(0, 0, f'msgid ""\n{_field("msgstr", text)}\n\n')
    elif new:
        edits.replace(header.targets[0].start, header.targets[0].end, _field("msgstr", text))
    assert forms
    return forms


def _fill_plurals(
    entry: _Entry, forms: list[list[int]], unit: functools.partial[Unit], edits: Edits
) -> None:
    """The template's number of forms gives way to the language's."""
    old, counter = entry.targets, counter_in(entry.text("msgid_plural"))
    if len(old) >= len(forms) and all(each.text for each in old[: len(forms)]):
        return
    for index, numbers in enumerate(forms):
        if index < len(old) and old[index].text:
            continue
        count = example_of(numbers, counter is not None)
        text = entry.text("msgid" if count == 1 else "msgid_plural")
        one = where_one_is_said(text)
        if numbers == [0, 1] and counter and one and not counter_in(text):
            text = text[: one.start] + counter + text[one.stop :]
        source = unit([text], count=count)
        if index < len(old):
            _fill(f"msgstr[{index}]", old[index].start, old[index].end, source, edits)
        else:
            _fill(f"\nmsgstr[{index}]", old[-1].end, old[-1].end, source, edits)
    if not any(each.text for each in old[len(forms) :]) and old[len(forms) :]:
        edits.replace(old[len(forms) - 1].end, old[-1].end, "")


def _mark_fuzzy(entry: _Entry, edits: Edits) -> None:
    offset = entry.start - len(entry.comments)
    if flags := list(re.finditer(r"(?m)^[ \t]*#,", entry.comments)):  # gettext reads the last one.
        edits.replace(offset + flags[-1].end(), offset + flags[-1].end(), " fuzzy,")
    else:
        previous = re.search(r"(?m)^#\|", entry.comments)
        position = offset + previous.start() if previous else entry.start
        edits.replace(position, position, "#, fuzzy\n")


def _fill(keyword: str, start: int, end: int, unit: Unit, edits: Edits) -> None:
    source = written(unit.pieces)

    def write(pieces: list[Piece]) -> str:
        # A short translation may push a line's end to its edge, which msgfmt would refuse.
        text = written(pieces)
        text = text if source.startswith("\n") else text.lstrip("\n")
        return _field(keyword, text if source.endswith("\n") else text.rstrip("\n"))

    edits.translate(start, end, unit, write)


def _field(keyword: str, text: str) -> str:
    """Wrapped as gettext's tools do it: after each line end, and between words."""
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    lines = [line.translate(_ESCAPES) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if len(lines) <= 1 and len(keyword) + len(whole := "".join(lines)) < _LINE_WIDTH:
        return f'{keyword} "{whole}"'
    return "\n".join([f'{keyword} ""', *(f'"{x}"' for line in lines for x in wrapper.wrap(line))])
