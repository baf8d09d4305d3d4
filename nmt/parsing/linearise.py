"""Turn parse trees into token sequences and back, after Vinyals et al. (2015).

(TOP (S (NP (NN Dogs)) (VP (VBP bark)))) becomes `(S (NP XX )NP (VP XX )VP )S`. The words are left
out: the n-th XX stands for the input's n-th word. Where the vocabulary has part-of-speech tags,
they take the place of XX, which tells the model which word it has reached.
"""

from collections.abc import Sequence

from nmt.errors import NmtError
from nmt.parsing.trees import NO_TAG, REPAIRED_TOP, TOP, Span, Tree, parse_tree


def linearise(line: str) -> list[str]:
    try:
        tree = parse_tree(line).under_top()
    except ValueError as error:
        raise NmtError(f"{line[:60]!r} is no tree: {error}. Write it in Penn brackets.") from None
    symbols = []
    for opening, index, closing in Tree(tree.words, tree.tags, tree.spans[1:]).walk():
        symbols += [f"({label}" for label in opening]
        symbols += [tree.tags[index], *(f"){label}" for label in closing)]
    return symbols


def is_bracket(symbol: str) -> bool:
    return symbol.startswith(("(", ")"))


def build_tree(symbols: Sequence[str], words: list[str]) -> Tree:
    """Build a well-formed tree over exactly `words`. Its root says whether that took a repair."""
    spans, count, sound = _read_spans(symbols)
    if count != len(words):
        sound = False
        # The last word is mostly a full stop, with brackets that close just before and after
        # it. So it keeps its place, and words are added or removed in front of it.
        last = len(words) - 1

        def moved(place: int) -> int:
            if place >= count - 1 and place > 0:
                return place + len(words) - count
            return min(place, last)

        spans = [Span(label, moved(start), moved(end)) for label, start, end in spans]
    filled = [span for span in spans if span.start < span.end]
    root = Span(TOP if sound and filled == spans else REPAIRED_TOP, 0, len(words))
    return Tree(words, [NO_TAG] * len(words), [root, *filled])


def _read_spans(symbols: Sequence[str]) -> tuple[list[Span], int, bool]:
    """Return the constituents, the number of words, and whether all brackets matched."""
    spans: list[Span] = []
    unclosed: list[int] = []
    count, sound = 0, True

    def close() -> str:
        index = unclosed.pop()
        spans[index] = spans[index]._replace(end=count)
        return spans[index].label

    for symbol in symbols:
        if symbol.startswith("("):
            unclosed.append(len(spans))
            spans.append(Span(symbol[1:], count, count))
        elif not symbol.startswith(")"):
            count += 1
        elif any(spans[index].label == symbol[1:] for index in unclosed):
            while close() != symbol[1:]:
                sound = False
        else:
            sound = False
    while unclosed:
        close()
        sound = False
    return spans, count, sound
