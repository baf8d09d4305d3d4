"""Translate SRT and WebVTT. A sentence across cues is translated whole, then split."""

import functools
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt.documents.document import Document
from nmt.documents.hidden_text import aside_of_tag
from nmt.documents.inline_codes import Code, Piece, Role, Unit, with_verbatim_elements, written
from nmt.documents.line_wrapping import End, within_sentences
from nmt.documents.stated_language import DocumentLanguages
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import PARAGRAPH, Job
from nmt.text.languages import short_code

_TIME = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{1,2})[,.](\d{1,3})"
_TIMING = re.compile(rf"(?m)^[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}(?:[ \t].*)?$\n?")
# In WebVTT, a line that holds a space belongs to its cue. Automatic captions start with one.
_VTT_BLOCK = re.compile(r"\S.*(?:\n.+)*")
_MEANT_AS_TIMING = re.compile(r"(?m)^[\s\d:,.]*-->")
_NAME_OF_THE_NEXT = re.compile(r"(?:\n\d+|\n\s+\n.*)?\s*\Z")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
# Players take \N for a line's end and \h for a space that does not break, as in SubStation files.
_LINE_END = re.compile(r"[^\S\n]*(?:\n|\\N)[^\S\n]*")
_HARD_SPACE = re.compile(r"(?:\\h)+")
_TAG = r"</?[A-Za-z][^<>\n]*>|<[\d:.]+>|\{\\[^{}\n]*\}"
_CODE = re.compile(f"({_TAG}|{_LINE_END.pattern}|{_HARD_SPACE.pattern})")
# A voice's tag need not be closed, and one that places the cue applies to all of it.
_SETTINGS = re.compile(r"(?:\{\\[^{}\n]*\}|<v[ .][^<>\n]*>(?![\s\S]*</v>)|\s)*")
_ENDS = regex.compile(r"[\])♪][\p{Pf}\p{Pi}\"')]*$")  # These end a sound or a line of a song.
_NEW_SPEAKER = regex.compile(r"[-–—\[(♪>]|\p{Lu}[\p{Lu} ]+:")
_LONGEST_PAUSE = 2.0  # No sentence goes on across a pause of more seconds than this.
_MOST_CUES = 8  # A sentence spans at most this many cues.


class _Between(str):
    """Such a string runs from the end of one cue's text to the start of the next cue's text."""


class _Cue(NamedTuple):
    start: int  # `start` and `end` are the offsets of the cue's text.
    end: int
    text: str
    shown: float  # `shown` and `hidden` are times in seconds.
    hidden: float
    voice: str

    @property
    def lines(self) -> list[str]:
        """Return what a viewer reads on each line."""
        lines = _LINE_END.split(_HARD_SPACE.sub(" ", re.sub(_TAG, "", self.text)))
        return [html.unescape(" ".join(line.split())) for line in lines]


def read_subtitles(job: Job) -> Document:
    edits = Edits(job.text())
    text = edits.text
    is_vtt = text.lstrip().startswith("WEBVTT")
    header = PARAGRAPH.search(text) if is_vtt else None
    stated = header and re.compile(r"(?im)^lang(?:uage)?:[ \t]*(\S+)").search(text, *header.span())
    cues = [cue for cue in _cues(text, is_vtt, job) if cue.text]
    languages = DocumentLanguages(job, stated[1] if stated else None)
    if stated and languages.target:
        edits.replace(*stated.span(1), short_code(languages.target))

    def is_other_language(place: str, tag: Code) -> bool:
        span = re.fullmatch(r"<lang\S* +([\w-]+) *>", tag.native)
        if not (span and languages.is_other(span[1])):
            return False
        languages.leave(place, span[1])
        return True

    for group in _sentences(cues, languages.source or "en"):
        first, goes_on = group[0]
        pieces = list(_pieces(first, goes_on, is_vtt))
        for (before, _), (cue, goes_on) in itertools.pairwise(group):
            pieces.append(Code(Role.SPACE, _Between(text[before.end : cue.start])))
            pieces += _pieces(cue, goes_on, is_vtt)
        place = edits.place(first.start)
        if is_vtt:
            pieces = with_verbatim_elements(
                pieces, functools.partial(is_other_language, place), _escaped_for_vtt
            )
        unit = Unit(pieces, place, is_literal=is_vtt)
        edits.translate(first.start, group[-1][0].end, unit, functools.partial(_written, is_vtt))

    def times_of(text: str) -> list[tuple[float, float]]:
        return [(cue.shown, cue.hidden) for cue in _cues(text, is_vtt, job)]

    return Document(job, [edits], times_of)


def _cues(text: str, is_vtt: bool, job: Job) -> Iterator[_Cue]:
    last_end = 0
    for block in (_VTT_BLOCK if is_vtt else PARAGRAPH).finditer(text.rstrip("\x1a\n")):
        timings = list(_TIMING.finditer(text, text.rfind("\n", 0, block.start()) + 1, block.end()))
        if is_vtt and _NO_CUE.match(block[0]) and not timings:
            continue
        if len(_MEANT_AS_TIMING.findall(block[0])) != len(timings) or not timings:
            problem = "a cue needs times such as 00:01:02,500 --> 00:01:04,000, and no empty line"
            raise job.damaged(text, block.start(), problem)
        # Where the empty line between two cues is missing, the second one's number ends the first.
        ends = [text.rfind("\n", 0, each.start()) for each in timings[1:]] + [block.end()]
        for timing, end in zip(timings, ends, strict=True):
            own = text[timing.end() : end]
            own = _NAME_OF_THE_NEXT.sub("", own) if end < block.end() else own.rstrip()
            end = timing.end() + len(own)
            settings = _SETTINGS.match(text, timing.end(), end)
            assert settings
            times = _seconds(timing.groups()[:4]), _seconds(timing.groups()[4:])
            voice = "".join(re.findall(r"<v[ .][^<>]*>", own))
            yield _Cue(settings.end(), end, text[settings.end() : end], *times, voice)
            last_end = end
    if not last_end and not is_vtt:
        raise job.damaged(text, 0, "there is no cue, so these are not subtitles")


def _seconds(fields: tuple[str | None, ...]) -> float:
    hours, minutes, seconds, fraction = fields
    return 3600 * int(hours or 0) + 60 * int(minutes or 0) + float(f"{seconds}.{fraction}")


def _sentences(cues: list[_Cue], language: str) -> Iterator[list[tuple[_Cue, list[bool]]]]:
    """Yield the cues that are translated together.

    With each comes a list that tells whether a sentence goes on across each of its line ends.
    """
    lines: list[str] = []
    ends: list[End] = []
    numbers: list[list[int]] = []  # This holds the indices in `lines` of each cue's lines.
    for index, cue in enumerate(cues):
        numbers.append([])
        for number, line in enumerate(cue.lines):
            is_apart = not number and index and _are_apart(cues[index - 1], cue)
            # No sentence goes on across an empty line.
            if is_apart or (lines and (_NEW_SPEAKER.match(line) or _ENDS.search(lines[-1]))):
                lines.append("")
                ends.append(End.CUE)
            numbers[-1].append(len(lines))
            lines.append(line)
            ends.append(End.SOFT if number else End.CUE)
    continues = [False, *within_sentences(lines, ends[1:], language)]

    group: list[tuple[_Cue, list[bool]]] = []
    for cue, (first, *others) in zip(cues, numbers, strict=True):
        if group and (len(group) == _MOST_CUES or not continues[first]):
            yield group
            group = []
        group.append((cue, [continues[number] for number in others]))
    if group:
        yield group


def _are_apart(cue: _Cue, following: _Cue) -> bool:
    return following.shown - cue.hidden > _LONGEST_PAUSE or following.voice not in ("", cue.voice)


def _pieces(cue: _Cue, goes_on: Sequence[bool], is_vtt: bool) -> Iterator[Piece]:
    line_ends = iter(goes_on)
    for index, part in enumerate(_CODE.split(cue.text)):
        if not index % 2:
            yield html.unescape(part) if is_vtt else part
        elif _LINE_END.fullmatch(part):
            yield Code(Role.SPACE if next(line_ends, False) else Role.BREAK, part)
        elif _HARD_SPACE.fullmatch(part):
            yield Code(Role.SPACE, part)
        elif tag := re.match(r"<(/?)([A-Za-z]+)", part):
            # The cue's start is in the name, so that a tag does not pair with another cue's.
            element, role = tag[2].lower(), Role.CLOSE if tag[1] else Role.OPEN
            aside = "" if tag[1] else aside_of_tag(element, part)
            yield Code(role, part, f"{element} {cue.start}", aside=aside)
        else:
            yield Code(Role.MARK, part)


def _escaped_for_vtt(text: str) -> str:
    return html.escape(text, quote=False)


def _written(is_vtt: bool, pieces: list[Piece]) -> str:
    def escaped(text: str) -> str:
        return _escaped_for_vtt(text) if is_vtt else re.sub(r"^([\s\d:,.]*)-->", r"\1→", text)

    cues: list[list[Piece]] = [[]]
    between = []
    for piece in pieces:
        if isinstance(piece, Code) and isinstance(piece.native, _Between):
            between.append(piece.native)
            cues.append([])
        else:
            cues[-1].append(piece)
    # Empty lines are dropped, since one would end its cue.
    lines = (written(each, escaped).split("\n") for each in cues)
    texts = ["\n".join(line for line in own if line.strip()) or "…" for own in lines]
    return "".join(itertools.chain(*zip(texts, [*between, ""], strict=True)))
