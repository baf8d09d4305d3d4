"""SRT and WebVTT. A sentence that spans several cues is translated whole, and divided again."""

import functools
import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from nmt.documents.edits import Edits
from nmt.documents.inline import Code, Piece, Role, Unit, written
from nmt.documents.job import PARAGRAPH, Job
from nmt.text.languages import short_code

_TIME = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{1,2})[,.](\d{1,3})"
_TIMING = re.compile(rf"(?m)^[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}(?:[ \t].*)?$\n?")
# In WebVTT, a line that holds a space belongs to its cue. Automatic captions start with one.
_VTT_BLOCK = re.compile(r"\S.*(?:\n.+)*")
_MEANT_AS_TIMING = re.compile(r"(?m)^[\s\d:,.]*-->")
_NAME_OF_THE_NEXT = re.compile(r"(?:\n\d+|\n\s+\n.*)?\s*\Z")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_CODE = re.compile(r"(</?[A-Za-z][^<>\n]*>|<[\d:.]+>|\{\\[^{}\n]*\}|[^\S\n]*\n[^\S\n]*)")
# A voice's tag need not be closed, and one that places the cue applies to all of it.
_SETTINGS = re.compile(r"(?:\{\\[^{}\n]*\}|<v[ .][^<>\n]*>(?![\s\S]*</v>)|\s)*")
_ENDS = regex.compile(r"[\p{Sentence_Terminal}\])♪][\p{Pf}\p{Pi}\"')]*$")
_NEW_SPEAKER = regex.compile(r"[-–—\[(♪>]|\p{Lu}[\p{Lu} ]+:")
_LONGEST_PAUSE = 2.0  # In seconds, within a sentence.
_MOST_CUES = 8  # In a sentence. Automatic captions have no punctuation at all.


class _Between(str):
    """From the end of one cue's text to the start of the next one's."""


class _Cue(NamedTuple):
    start: int  # Of its text.
    end: int
    text: str
    shown: float  # In seconds.
    hidden: float
    voice: str

    @property
    def prose(self) -> str:
        return html.unescape(" ".join(_CODE.sub(" ", self.text).split()))


def translate_subtitles(job: Job) -> bytes:
    edits = Edits(job.text())
    text = edits.text
    is_vtt = text.lstrip().startswith("WEBVTT")
    header = PARAGRAPH.search(text) if is_vtt else None
    stated = header and re.compile(r"(?im)^lang(?:uage)?:[ \t]*(\S+)").search(text, *header.span())
    cues = [cue for cue in _cues(text, is_vtt, job) if cue.text]
    if stated and (target := job.languages()[1]):
        edits.replace(*stated.span(1), short_code(target))

    for group in _sentences(cues):
        pieces: list[Piece] = list(_pieces(group[0].text, is_vtt))
        for before, cue in itertools.pairwise(group):
            pieces.append(Code(Role.SPACE, _Between(text[before.end : cue.start])))
            pieces += _pieces(cue.text, is_vtt, cue.start)
        unit = Unit(pieces, edits.place(group[0].start))
        edits.translate(group[0].start, group[-1].end, unit, functools.partial(_written, is_vtt))
    return job.encoded(edits.applied(job))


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


def _sentences(cues: list[_Cue]) -> Iterator[list[_Cue]]:
    group: list[_Cue] = []
    for cue in cues:
        if group and (len(group) == _MOST_CUES or not _goes_on(group[-1], cue)):
            yield group
            group = []
        group.append(cue)
    if group:
        yield group


def _goes_on(cue: _Cue, following: _Cue) -> bool:
    before, after = cue.prose, following.prose
    if not (before and after) or following.shown - cue.hidden > _LONGEST_PAUSE:
        return False
    if _ENDS.search(before) or _NEW_SPEAKER.match(after) or following.voice not in ("", cue.voice):
        return False
    # Songs and signs have no full stops, and start each cue with a capital.
    return not after[0].isupper() or before.endswith(",") or bool(_ENDS.search(after))


def _pieces(text: str, is_vtt: bool, cue: int = 0) -> Iterator[Piece]:
    """`cue` tells its tags from those of other cues, with which they must not pair."""
    parts = _CODE.split(text)
    for index, part in enumerate(parts):
        if not index % 2:
            yield html.unescape(part) if is_vtt else part
        elif "\n" in part:
            is_dialogue = _NEW_SPEAKER.match(_CODE.sub("", "".join(parts[index + 1 :])))
            yield Code(Role.BREAK if is_dialogue else Role.SPACE, part)
        elif tag := re.match(r"<(/?)([A-Za-z]+)", part):
            yield Code(Role.CLOSE if tag[1] else Role.OPEN, part, f"{tag[2].lower()} {cue}")
        else:
            yield Code(Role.MARK, part)


def _written(is_vtt: bool, pieces: list[Piece]) -> str:
    def escaped(text: str) -> str:
        return (
            html.escape(text, quote=False) if is_vtt else re.sub(r"^([\s\d:,.]*)-->", r"\1→", text)
        )

    cues: list[list[Piece]] = [[]]
    between = []
    for piece in pieces:
        if isinstance(piece, Code) and isinstance(piece.native, _Between):
            between.append(piece.native)
            cues.append([])
        else:
            cues[-1].append(piece)
    # An empty line would end a cue.
    lines = (written(each, escaped).split("\n") for each in cues)
    texts = ["\n".join(line for line in own if line.strip()) or "…" for own in lines]
    return "".join(itertools.chain(*zip(texts, [*between, ""], strict=True)))
