"""Ask OPUS which corpora it has for a pair of languages."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from nmt.corpus.download import fetch_json
from nmt.errors import NmtError, suggest
from nmt.progress import Reporter
from nmt.text.directions import Direction, listed
from nmt.text.languages import as_code, short_code

API = "https://opus.nlpl.eu/opusapi/"


@dataclass(frozen=True)
class OpusCorpus:
    """This is the latest version of a corpus of OPUS. A size is None where OPUS gives none."""

    name: str
    version: str
    source_lang: str
    target_lang: str
    pairs: int | None
    source_words: int | None
    target_words: int | None
    kilobytes: int | None  # This is the size of the download.
    url: str

    @property
    def direction(self) -> Direction:
        return Direction(self.source_lang, self.target_lang)


def list_corpora(pair: Direction, reporter: Reporter) -> list[OpusCorpus]:
    """List the corpora of a pair, from the largest to the smallest."""
    source, target = codes = [_as_opus_spells(code) for code in pair]
    query = {"source": source, "target": target, "preprocessing": "moses", "version": "latest"}
    address = os.environ.get("NMT_OPUS_API") or API
    remedy = "Try again later, or download its zip files yourself and give them as `train`."
    answer = fetch_json(address, query, remedy, reporter)
    try:
        # The answer may also have the text of each language by itself.
        found = [
            _corpus_of(entry, pair, is_reversed=entry["source"].lower() != source.lower())
            for entry in answer["corpora"]
            if {entry["source"].lower(), entry["target"].lower()} == set(map(str.lower, codes))
        ]
    except (KeyError, TypeError, AttributeError, httpx.InvalidURL):
        raise NmtError(f"{address} did not answer with a list of corpora. {remedy}") from None
    by_name = {corpus.name: corpus for corpus in found}
    return sorted(by_name.values(), key=lambda corpus: (-(corpus.pairs or 0), corpus.name))


def choose_corpora(
    names: Sequence[str],
    pairs: Sequence[Direction],
    earlier: Sequence[OpusCorpus],
    reporter: Reporter,
) -> list[OpusCorpus]:
    """Find the named corpora for each pair. One that was chosen `earlier` keeps its version."""
    offered = [corpus for corpus in earlier if corpus.direction in pairs]
    wanted = list(dict.fromkeys(name.casefold() for name in names))
    for pair in pairs:
        if not {each.name.casefold() for each in offered if each.direction == pair} >= set(wanted):
            offered += list_corpora(pair, reporter)
    first = {(corpus.name.casefold(), corpus.direction): corpus for corpus in reversed(offered)}
    for name in names:
        if all((name.casefold(), pair) not in first for pair in pairs):
            known = sorted({corpus.name for corpus in offered})
            advice = suggest(name, known) if known else "Check the languages' codes."
            raise NmtError(
                f"OPUS has no corpus {name} for {listed(pairs)}. {advice} `nmt corpora` lists all."
            )
    return [first[name, pair] for name in wanted for pair in pairs if (name, pair) in first]


def _as_opus_spells(code: str) -> str:
    """Return de for deu_Latn or German, and pt_BR for pt-BR."""
    return short_code(as_code(code)).replace("-", "_")


def _corpus_of(entry: Mapping[str, Any], pair: Direction, is_reversed: bool) -> OpusCorpus:
    source, target = (_count(entry.get(f"{side}_tokens")) for side in ("source", "target"))
    return OpusCorpus(
        _printable(entry["corpus"]),
        _printable(entry["version"]),
        pair.source,
        pair.target,
        pairs=_count(entry.get("alignment_pairs")),
        source_words=target if is_reversed else source,
        target_words=source if is_reversed else target,
        kilobytes=_count(entry.get("size")),
        url=str(httpx.URL(entry["url"])),
    )


def _printable(value: object) -> str:
    return "".join(filter(str.isprintable, str(value)))


def _count(value: Any) -> int | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return int(float(value))
    return None
