"""Translation memories in TMX."""

import functools
from collections.abc import Iterator

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.markup import plain_text, stream_elements
from nmt.corpus.formats.reader import Entry, TextFile, translated
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.languages import closeness, closest

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_tmx(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    seen: set[str] = set()
    used: tuple[set[str], set[str]] = set(), set()

    @functools.lru_cache(maxsize=256)
    def choose(codes: tuple[str, ...]) -> list[int | None]:
        """Which of a unit's variants is the source, and which the target."""
        seen.update(codes)
        chosen: list[int | None] = []
        for side, wanted in enumerate(config.languages):
            other = config.languages[1 - side]
            own = [code for code in codes if closeness(wanted, code) > closeness(other, code)]
            if len(matches := closest(wanted, own)) > 1:
                raise NmtError(
                    f"{file} has {' and '.join(matches)}, which could each be {wanted}. "
                    f"Name one in full, as in {('-s', '-t')[side]} {matches[0]}."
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
            raise NmtError(
                f"{file} has no {wanted} text. Its languages are: {', '.join(sorted(seen))}."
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
