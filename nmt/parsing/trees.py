"""This module reads and writes trees in Penn brackets. They are kept flat, to avoid recursion."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nmt import limits
from nmt.errors import NmtError

TOP = "TOP"
NO_TAG = "XX"  # This tag stands where a part of speech is unknown.
# EVALB and similar scorers drop what follows a hyphen in a label, so this mark costs no points.
REPAIRED_TOP = "TOP-REPAIRED"
_ROOT_LABELS = ("", "ROOT", "S1", TOP)
# This finds a word with a sibling, as in (NP the dog). A tagged word never has one.
_BARE_WORD = re.compile(r"\)\s*[^\s()]|\(\s*[^\s()]+\s+[^\s()]+(\s+[^\s()]|\s*\()")
_TOKEN = re.compile(r"\(\s*([^\s()]*)|(\))|([^\s()]+)")


class Span(NamedTuple):
    label: str
    start: int
    end: int


def base_label(label: str) -> str:
    """Return a label without its function tags and indices: NP-SBJ-1 becomes NP."""
    return label if label.startswith("-") else re.split(r"[-=]", label)[0]


@dataclass(frozen=True)
class Tree:
    words: list[str]
    tags: list[str]
    spans: list[Span]  # The constituents are in the order in which they open.

    def without_tags(self, unwanted: Collection[str]) -> "Tree":
        """Drop the words with these tags, and constituents that are left empty."""
        keep = [tag not in unwanted for tag in self.tags]
        place = [0, *itertools.accumulate(keep)]
        spans = [Span(label, place[start], place[end]) for label, start, end in self.spans]
        words, tags = (list(itertools.compress(each, keep)) for each in (self.words, self.tags))
        return Tree(words, tags, [span for span in spans if span.start < span.end])

    def under_top(self) -> "Tree":
        """Return the tree with TOP as its root, which treebanks name in different ways or omit."""
        whole = Span(TOP, 0, len(self.words))
        has_root = self.spans and base_label(self.spans[0].label) in _ROOT_LABELS
        inner = self.spans[1:] if has_root else self.spans
        return Tree(self.words, self.tags, [whole, *inner])

    def plain(self) -> "Tree":
        """Return the tree as a parser is trained on it, without traces and function tags."""
        tree = self.without_tags(["-NONE-"])
        spans = [Span(base_label(label) or TOP, start, end) for label, start, end in tree.spans]
        return Tree(tree.words, tree.tags, spans).under_top()

    def walk(self) -> Iterator[tuple[list[str], int, list[str]]]:
        """Yield for each word the labels that open before it, its index, and those that close."""
        opening: list[list[str]] = [[] for _ in self.words]
        closing: list[list[str]] = [[] for _ in self.words]
        for label, start, end in self.spans:
            if start < end:
                opening[start].append(label)
                closing[end - 1].append(label)
        for index in range(len(self.words)):
            yield opening[index], index, closing[index][::-1]

    def __str__(self) -> str:
        return " ".join(
            "".join(f"({label} " for label in opening)
            + f"({self.tags[index]} {self.words[index]})"
            + ")" * len(closing)
            for opening, index, closing in self.walk()
        )


def are_tagged(texts: Sequence[str]) -> bool:
    """Tell whether (NN dog) is a tagged word in these trees, or a constituent of an untagged word.

    The majority of the trees decides, so that a stray word in one does not decide for all.
    """
    return sum(bool(_BARE_WORD.search(text)) for text in texts) <= len(texts) / 2


def parse_tree(text: str, tagged: bool = True) -> Tree:
    """Parse one tree. Raise ValueError, with the reason, if `text` is not brackets around words."""
    words: list[str] = []
    tags: list[str] = []
    spans: list[Span] = []
    unclosed: list[int] = []
    for match in _TOKEN.finditer(text):
        label, close, word = match.groups()
        if label is not None:
            unclosed.append(len(spans))
            if len(unclosed) > limits.TREE_DEPTH:
                raise ValueError(f"brackets are nested over {limits.TREE_DEPTH:,} deep")
            spans.append(Span(label, len(words), len(words)))
        elif not unclosed:
            raise ValueError(f"{match[0][:30]!r} is outside any bracket")
        elif word:
            words.append(word)
            tags.append("")
        elif close:
            index = unclosed.pop()
            spans[index] = span = spans[index]._replace(end=len(words))
            if tagged and index == len(spans) - 1 and span.end - span.start == 1 and not tags[-1]:
                tags[-1] = spans.pop().label
    if unclosed:
        raise ValueError("a bracket is never closed")
    return Tree(words, [tag or NO_TAG for tag in tags], spans)


def split_trees(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yield each tree's first line number and text. A tree ends on a line that balances it."""
    pending: list[str] = []
    depth = first = 0
    for number, line in enumerate(lines, start=1):
        if not pending:
            if not line.strip() or line.startswith("*"):  # Penn Treebank headers start with *.
                continue
            first = number
        pending.append(line)
        depth += line.count("(") - line.count(")")
        if depth <= 0:
            yield first, " ".join(pending)
            pending, depth = [], 0
    if pending:
        yield first, " ".join(pending)


def parse_all(found: Sequence[tuple[int, str]], name: str) -> list[Tree]:
    """Parse the trees that `split_trees` found in the file `name`."""
    tagged, trees = are_tagged([text for _, text in found]), []
    for line, text in found:
        try:
            trees.append(parse_tree(text, tagged))
        except ValueError as error:
            raise NmtError(
                f"{name}, line {line}: this is no tree in Penn brackets: {error}. Mend it."
            ) from None
    return trees
