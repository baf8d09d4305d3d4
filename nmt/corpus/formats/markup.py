"""What TMX and XLIFF share: streaming XML safely, and the text inside inline markup."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from nmt.corpus.formats.reader import TextFile
from nmt.errors import NmtError
from nmt.text.lines import decode_blocks

Element = Any

MAX_INLINE_DEPTH = 100
_NATIVE_CODE = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}  # These hold no prose.
_BREAK = re.compile(r"^(x-|xlf:)?(lb|tab)$|^<br\b|^&nbsp;$|^\\[nt]$", re.IGNORECASE)
_DECLARATION = re.compile(r"\A[\ufeff\s]*<\?xml[^>]*\?>")


def with_declared_encoding(file: TextFile, pattern: str) -> TextFile:
    """`pattern` finds the name in the file's beginning."""
    declared = re.search(pattern, file.beginning())
    # Unicode shows in the bytes, and a converted file often keeps its old declaration.
    if file.encoding or not declared or re.match("(?i)utf|ucs|unicode|charset", declared[1]):
        return file
    try:
        "a".encode(declared[1])
    except (LookupError, ValueError):
        return file
    return dataclasses.replace(file, encoding=declared[1])


def stream_elements(file: TextFile, *names: str) -> Iterator[Element]:
    """Each complete element of these names. It is freed when the next one is asked for."""
    file = with_declared_encoding(file, r"""\A<\?xml[^>]*encoding=["']([\w-]+)""")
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
        with file.open() as stream:
            for index, text in enumerate(decode_blocks(stream, str(file), file.encoding)):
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
            f"{file}, line {error.lineno}: {reason.strip()}. Mend the XML there, or export the "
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
    """An element's text, with that of formatting inside it, but without the formatting codes."""
    if element is None:
        return ""
    if depth > MAX_INLINE_DEPTH:
        raise NmtError(
            f"{file}, line {element.sourceline}: markup is nested over {MAX_INLINE_DEPTH} deep. "
            "Export the file again."
        )
    text = element.text or ""
    for child in element:
        name, tail = local_name(child), child.tail or ""
        if name in _NATIVE_CODE or child.get("mtype") == "x-sdl-deleted":
            kinds = (child.get("ctype"), child.get("type"), child.get("subType"), child.text)
            if any(_BREAK.search(kind) for kind in kinds if kind):
                text += "\n"
            elif text.endswith(" "):
                tail = tail.removeprefix(" ")
        elif name == "cp":  # A character that XML cannot hold.
            code = child.get("hex", "")
            text += chr(int(code, 16)) if re.fullmatch("[0-9A-Fa-f]{1,5}", code) else ""
        else:
            text += plain_text(child, file, depth + 1)
        text += tail
    return text
