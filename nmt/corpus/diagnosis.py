"""Notice what looks wrong with an input: lost alignment, swapped languages, split text."""

import re
from dataclasses import dataclass, field

import numpy as np

from nmt.errors import NmtError
from nmt.formats.reader import Block
from nmt.text.languages import are_distinct_languages, identify, is_identifiable, is_language
from nmt.text.sentences import looks_split, looks_tokenised

# A window has this many pairs. Lengths correlate at about 0.9 in translations, and otherwise 0.1.
WINDOW = 25
_UNRELATED = 0.4
_EVIDENCE = 0.9  # Shortfalls from `_UNRELATED` must sum to this, which takes about three windows.
_SAMPLE = 200
_ENGLISH = re.compile(r"\b(the|and|with|that|this|are|you|from|have|not)\b")
_MOJIBAKE = re.compile("[ÃÐÑ][\xa0-\xbfŸ‚„…€œ]|â€")


@dataclass
class Sample:
    """A sample holds what the checks need of an input: some pairs, and how lengths correlate."""

    # Each window has its first line, its last line, and the correlation.
    windows: list[tuple[int, int, float]] = field(default_factory=list)
    pairs: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, block: Block) -> "Sample":
        sizes = np.array([list(map(len, block.sources)), list(map(len, block.targets))])
        usable = sizes.min(0) > 0
        usable[list(block.skipped)] = False
        rows = np.flatnonzero(usable)
        pairs = [(block.sources[i], block.targets[i]) for i in rows[:: len(rows) // _SAMPLE + 1]]
        windows = rows[: len(rows) // WINDOW * WINDOW].reshape(-1, WINDOW)
        logs = np.log(sizes[:, windows])  # [2, windows, WINDOW]
        spread, centred = logs.std(2), logs - logs.mean(2, keepdims=True)
        correlations = centred.prod(0).mean(1) / np.maximum(spread.prod(0), 1e-9)
        # In word lists and in texts sorted by length, lengths vary too little to correlate.
        telling = (spread.min(0) > 0.12) & (logs.mean(2).max(0) > np.log(20))
        found = zip(windows[telling], correlations[telling].tolist(), strict=True)
        return cls([(block.lines[w[0]], block.lines[w[-1]], r) for w, r in found], pairs)

    def extend(self, other: "Sample") -> None:
        self.windows += other.windows
        if len(self.pairs) < 5 * _SAMPLE:
            self.pairs += other.pairs


def diagnose(sample: Sample, place: str, languages: tuple[str, str], is_raw: bool) -> list[str]:
    """List what looks wrong. Unless the text `is_raw`, it is meant to be tokenised or cut."""
    sides = [[pair[side] for pair in sample.pairs] for side in (0, 1)]
    findings = [_lost_alignment(sample.windows), _wrong_languages(sides, languages)]
    findings += map(_not_raw, sides, languages) if is_raw else []
    return [f"{place}: {finding}" for finding in findings if finding]


def _lost_alignment(windows: list[tuple[int, int, float]]) -> str | None:
    """Report the run of windows whose correlation falls furthest short, by Kadane's algorithm."""
    worst, total, start = (0.0, 0, 0), 0.0, 0
    for index, (*_, correlation) in enumerate(windows):
        if total <= 0:
            total, start = 0.0, index
        total += _UNRELATED - correlation
        worst = max(worst, (total, start, index))
    shortfall, first, last = worst
    if shortfall < _EVIDENCE:
        return None
    until = "" if last >= len(windows) - 3 else f" to about line {windows[last][1]:,}"
    return (
        f"the alignment seems lost from about line {windows[first][0]:,}{until}: the lengths of "
        "the two sides do not go together there. Look for a missing or extra line."
    )


def _wrong_languages(sides: list[list[str]], languages: tuple[str, str]) -> str | None:
    texts = [" ".join(lines)[:20_000] for lines in sides]
    if not are_distinct_languages(*languages) or min(map(len, texts)) < 100:
        return None
    try:
        found = [identify(text) for text in texts]
        known = list(map(is_identifiable, languages, texts))
    except NmtError:  # py3langid is not installed, so look for English, which most corpora have.
        hits = [len(_ENGLISH.findall(text)) for text in texts]
        found = ["en" if hits[side] > 4 * hits[1 - side] + 3 else "?" for side in (0, 1)]
        known = [False, False]
    right = list(map(is_language, found, languages))
    if not any(right) and any(map(is_language, found, languages[::-1])):
        return (
            f"the languages look swapped: the side given as {languages[0]} begins "
            f"{sides[0][0][:50]!r}. Check the files' names, or choose the columns with "
            "`corpus.source_column` and `corpus.target_column`."
        )
    for language, seen, is_known, is_right in zip(languages, found, known, right, strict=True):
        if is_known and not is_right:
            return f"the {language} side looks more like {seen}. Check the files and columns."
    return None


def _not_raw(lines: list[str], language: str) -> str | None:
    remedy = "nmt expects raw text, and a model would learn to write like this."
    if looks_split(lines):
        return (
            f"the {language} side looks split into subwords (▁ or @@). Give raw text, or keep "
            "these pieces with subwords.algorithm=none."
        )
    if len(lines) > 4 and looks_tokenised(lines):
        return f"the {language} side looks tokenised: most lines end in ' .'. {remedy}"
    if sum(bool(_MOJIBAKE.search(line)) for line in lines) > max(2, len(lines) / 20):
        return f"the {language} side looks like UTF-8 read in another encoding (Ã¤ for ä)."
    return None
