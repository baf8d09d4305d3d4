"""Read TMX and XLIFF: stream their XML safely, and extract the text from inline markup."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lxml import etree

from nmt import limits
from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.reader import Entry, MissingLanguageError, TextFile, runs_backwards, translated
from nmt.progress import Reporter
from nmt.text.languages import closest
from nmt.text.lines import decode_blocks
from nmt.text.placeholders import IN_ANY_TEXT

Element = Any

XML_ENCODING = r"""\A<\?xml[^>]*encoding=["']([\w-]+)"""

_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}  # These hold no prose.
_BREAK = re.compile(r"^(x-|xlf:)?(lb|tab)$|^<br\b|^&nbsp;$|^\\[nt]$", re.IGNORECASE)
_DECLARATION = re.compile(r"\A[\ufeff\s]*<\?xml[^>]*\?>")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_UNTRANSLATED = {"new", "needs-translation"}
_DONE = {"translated", "reviewed", "signed-off", "final"}
_TRADOS_DRAFTS = {"Draft", "RejectedTranslation", "RejectedSignOff"}


def with_declared_encoding(file: TextFile, pattern: str) -> TextFile:
    """Return `file` with its given encoding, or else the one that `pattern` finds at its start."""
    encoding = file.encoding or declared_encoding(file.beginning(), pattern)
    return dataclasses.replace(file, encoding=encoding)


def declared_encoding(beginning: str, pattern: str) -> str | None:
    declared = re.search(pattern, beginning)
    # Unicode shows in the bytes, and a converted file often keeps its old declaration.
    if not declared or re.match("(?i)utf|ucs|unicode|charset", declared[1]):
        return None
    try:
        "a".encode(declared[1])
    except (LookupError, ValueError):
        return None
    return declared[1]


def stream_elements(file: TextFile, *names: str) -> Iterator[Element]:
    """Yield each complete element with one of `names`. It is freed when the next is asked for."""
    file = with_declared_encoding(file, XML_ENCODING)
    with file.open() as stream:
        yield from parse_elements(
            decode_blocks(stream, str(file), file.encoding), str(file), *names
        )


def parse_elements(blocks: Iterable[str], place: str, *names: str) -> Iterator[Element]:
    # `huge_tree` admits the documents that Trados embeds. libxml2 still limits depth and expansion.
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities="internal",
        no_network=True,
        huge_tree=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        for index, text in enumerate(blocks):
            if not index:
                text = _DECLARATION.sub(lambda match: "\n" * match[0].count("\n"), text)
            parser.feed(text.encode())
            yield from _events(parser)
        parser.close()
        yield from _events(parser)
    except etree.XMLSyntaxError as error:
        reason = re.sub(
            r",? (use XML_PARSE|see xmlCtxt|line \d).*", "", error.msg or "", flags=re.S
        )
        raise NmtError(
            f"{place}, line {error.lineno}: {reason.strip()}. Mend the XML there, or export the "
            "file again. External entities are never loaded, and depth and expansion are limited."
        ) from None


def _events(parser: Any) -> Iterator[Element]:
    for _, element in parser.read_events():
        yield element
        element.clear()
        while (parent := element.getparent()) is not None:
            while element.getprevious() is not None:
                del parent[0]
            element = parent


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def plain_text(element: Element | None, file: TextFile, depth: int = 0) -> str:
    """Return an element's text, including formatted text inside it but not the formatting codes."""
    if element is None:
        return ""
    if depth > limits.INLINE_DEPTH:
        raise NmtError(
            f"{file}, line {element.sourceline}: markup is nested over {limits.INLINE_DEPTH} deep. "
            "Export the file again."
        )
    text = element.text or ""
    for child in element:
        name, tail = local_name(child), child.tail or ""
        if name in _NATIVE_CODE or child.get("mtype") == "x-sdl-deleted":
            kinds = (child.get("ctype"), child.get("type"), child.get("subType"), child.text)
            if any(_BREAK.search(kind) for kind in kinds if kind):
                text += "\n"
            elif file.keeps_codes and name in _NATIVE_CODE:
                text += _as_text(child)
            elif text.endswith(" "):
                tail = tail.removeprefix(" ")
        elif name == "cp":  # This element encodes a character that XML cannot hold.
            code = child.get("hex", "")
            text += chr(int(code, 16)) if re.fullmatch("[0-9A-Fa-f]{1,5}", code) else ""
        elif file.keeps_codes and name in ("g", "pc"):
            tag = f"t{_id_of(child)}"
            text += f"<{tag}>{plain_text(child, file, depth + 1)}</{tag}>"
        else:
            text += plain_text(child, file, depth + 1)
        text += tail
    return text


def _id_of(code: Element) -> str:
    keys = ("rid", "startRef", "i", "id", "x")
    return re.sub(r"\W", "", next(filter(None, map(code.get, keys)), ""))


def _as_text(code: Element) -> str:
    """Return the placeholder or tag that a code stands for, or else a text that looks like one."""
    name = local_name(code)
    if name in ("bpt", "bx", "sc", "ept", "ex", "ec"):
        return f"<{'/' if name[0] == 'e' else ''}t{_id_of(code)}>"
    return code.text if IN_ANY_TEXT.fullmatch(code.text or "") else f"{{…{_id_of(code)}}}"


def read_tmx(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    seen: set[str] = set()
    used: tuple[set[str], set[str]] = set(), set()

    @functools.lru_cache(maxsize=256)
    def choose(codes: tuple[str, ...]) -> list[int | None]:
        """Return the indices of a unit's source and target variants, or None for a missing one."""
        seen.update(codes)
        chosen: list[int | None] = []
        for side, wanted in enumerate(config.languages):
            argument = ("source_lang", "target_lang")[side]
            own = [code for code in codes if closest(code, config.all_languages) == [wanted]]
            if len(matches := closest(wanted, own)) > 1:
                raise NmtError(
                    f"{file} has {' and '.join(matches)}, which could each be {wanted}. "
                    f"Name one in full, as in `{argument}={matches[0]}`."
                )
            used[side].update(matches)
            chosen.append(codes.index(matches[0]) if matches else None)
        return chosen

    for unit in stream_elements(file, "tu"):
        variants = list(unit.iterchildren("{*}tuv"))
        codes = tuple(_standard(v.get(_XML_LANG) or v.get("lang") or "?") for v in variants)
        source, target = (
            "" if i is None else plain_text(next(variants[i].iterchildren("{*}seg"), None), file)
            for i in choose(codes)
        )
        yield translated(unit.sourceline, source, target)

    for wanted, taken in zip(config.languages, used, strict=True):
        if seen and not taken:
            raise MissingLanguageError(
                f"{file} has no {wanted} text. Choose from: {', '.join(sorted(seen))}."
            )
        if len(taken) > 1:
            reporter.warn(
                f"{file} has {' and '.join(sorted(taken))} in different units, and each was taken "
                f"as {wanted}. For one alone, name it in full."
            )


@functools.lru_cache(maxsize=256)
def _standard(code: str) -> str:
    language, *rest = code.replace("_", "-").lower().split("-")
    return "-".join([language, *(tag.title() if len(tag) == 4 else tag.upper() for tag in rest)])


def read_xliff(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    directions: dict[tuple[str, str], bool | None] = {}
    for unit in stream_elements(file, "trans-unit", "unit"):
        inherited = {
            key: value for e in reversed([*unit.iterancestors()]) for key, value in e.items()
        }
        if unit.get("translate", inherited.get("translate")) == "no":
            continue
        stated = (
            inherited.get("source-language") or inherited.get("srcLang", ""),
            inherited.get("target-language") or inherited.get("trgLang", ""),
        )
        backwards = directions.setdefault(stated, runs_backwards(*stated, config))
        segments = _version_2 if local_name(unit) == "unit" else _version_1
        for entry in segments(unit, file):
            yield entry.directed(backwards)
    if directions and set(directions.values()) == {None}:
        pairs = ", ".join(f"{source or '?'} to {target or '?'}" for source, target in directions)
        raise MissingLanguageError(f"{file} translates {pairs}. Give those as the languages.")


def _version_1(unit: Element, file: TextFile) -> Iterator[Entry]:
    target = unit.find("{*}target")
    doubt = None if target is None or unit.get("approved") == "yes" else _doubt(target)
    sources, targets = _marked_segments(unit.find("{*}seg-source")), _marked_segments(target)
    status = {seg.get("id"): seg.get("conf") for seg in unit.iterfind("{*}seg-defs/{*}seg")}
    if sources and (targets or not plain_text(target, file).strip()):
        for name, source in sources.items():
            texts = plain_text(source, file), plain_text(targets.get(name), file)
            is_draft = status.get(name.replace("_x0020_", " ")) in _TRADOS_DRAFTS
            yield translated(source.sourceline, *texts, "fuzzy" if is_draft else doubt)
    elif (whole := plain_text(unit.find("{*}source"), file)).strip():
        yield translated(unit.sourceline, whole, plain_text(target, file), doubt)


def _doubt(target: Element) -> str | None:
    state = target.get("state", "")
    if state in _UNTRANSLATED:
        return "untranslated"
    is_match = target.get("state-qualifier") == "fuzzy-match" and state not in _DONE
    return "fuzzy" if is_match or state.startswith("needs-") else None


def _marked_segments(element: Element | None) -> dict[str, Element]:
    marks = [] if element is None else element.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def _version_2(unit: Element, file: TextFile) -> Iterator[Entry]:
    for segment in unit.iterchildren("{*}segment"):
        source, target = (plain_text(segment.find(f"{{*}}{n}"), file) for n in ("source", "target"))
        doubt = "fuzzy" if segment.get("state") == "initial" else None
        yield translated(segment.sourceline, source, target, doubt)
