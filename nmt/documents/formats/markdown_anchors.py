"""Keep links to headings alive. A heading's anchor is made of its text, which will change."""

import posixpath
import re
import unicodedata
import urllib.parse
from collections import Counter
from collections.abc import Collection, Sequence

import regex

from nmt.documents.inline_codes import Piece, with_verbatim_elements, written

_LINK = re.compile(r"""(?:\]\(<?|\]: *<?|href=["'])([^\s()<>"'#]{0,500})#([^\s()<>"']+)""")


def page_name(path: str) -> str:
    """Return a name that a page's file shares with its addresses: guide for guide.md or guide/."""
    stem = posixpath.splitext(posixpath.basename(urllib.parse.unquote(path).rstrip("/")))[0].lower()
    return "index" if stem in ("readme", "", ".", "..") else stem


def anchors_linked_in(text: str) -> dict[str, set[str]]:
    """Map the `page_name` of each page that a text links into to its anchors. Its own is ""."""
    found: dict[str, set[str]] = {}
    for path, anchor in _LINK.findall(text):
        found.setdefault(path and page_name(path), set()).add(urllib.parse.unquote(anchor))
    return found


class Anchors:
    """This class gives each heading of a page in turn the old anchors that are `wanted`."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self._seen = Counter[tuple[str, str]]()

    def tags_for(self, heading: Sequence[Piece]) -> str:
        heading = with_verbatim_elements(heading, lambda tag: tag.native == "![", str)
        shown = (each for each in heading if isinstance(each, str) or each.native.startswith("`"))
        text = regex.sub(r"[^\w\- ]", "", written(shown).strip().lower())
        in_ascii = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        # GitHub and most generators make the first kind of anchor, and MkDocs the second.
        kinds = {"-": text.replace(" ", "-"), "_": re.sub("[- ]+", "-", in_ascii.strip())}
        names = []
        for separator, name in kinds.items():
            number = self._seen[separator, name]
            self._seen[separator, name] += 1
            names.append(f"{name}{separator}{number}" if number else name)
        source = written(heading)
        names = [name for name in names if name in self._wanted and f'id="{name}"' not in source]
        is_named = re.search(r"\{:? ?#", source)
        return "" if is_named else "".join(f'<a id="{name}"></a>' for name in dict.fromkeys(names))
