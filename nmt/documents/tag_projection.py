"""Put a passage's codes into its translation, by the word alignment of the two.

The tree of tags is walked from the top, and each tag chooses its words among those of its parent.
So every code comes out once and well nested, whatever the model wrote.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt.documents.inline_codes import Code, Piece, Role
from nmt.documents.segmentation import WHITE, Group, Passage, Tag, Word
from nmt.text.scripts import is_unspaced, space_between

# These scores outweigh the alignment of ordinary words, each of which counts for at most 1.
_CERTAIN = 50.0
_WITHIN_A_WORD = 1000.0


class TranslatedSentence(NamedTuple):
    words: list[Word]  # There is at least one word.
    # The alignment is [target words, source words]. A sentence without codes within may lack it.
    weights: np.ndarray | None


class _InGap(NamedTuple):
    piece: Piece
    touches_left: bool  # Such a piece goes before the gap's space.


class Projection:
    def __init__(self, passage: Passage, sentences: Sequence[TranslatedSentence]) -> None:
        self.passage, self.sentences = passage, sentences
        self.words: list[Word] = []
        for first, *rest in (sentence.words for sentence in sentences):
            before = "".join(word.text for word in self.words[-2:])
            space = space_between(before, first.text) if before else ""
            self.words += [first._replace(space=space), *rest]
        # These say where each sentence starts on either side, and where the last one ends.
        self.source_edges = [*(each.start for each in passage.sentences), len(passage.words)]
        self.edges = list(itertools.accumulate((len(each.words) for each in sentences), initial=0))
        self.crowded: set[int] = set()  # In these sentences, a tag found no words to enclose.

    def pieces(self) -> list[Piece]:
        result: list[Piece] = []
        gap: list[_InGap] = []
        for item in self._within(self.passage.root, 0, len(self.words)):
            if isinstance(item, _InGap):
                gap.append(item)
                continue
            codes = [each.piece for each in gap]
            left = max((n for n, each in enumerate(gap, 1) if each.touches_left), default=0)
            has_space = any(isinstance(each, Code) and each.role in WHITE for each in codes)
            space = "" if has_space else item.space
            result += [*codes[:left], space, *codes[left:], item.code or item.text]
            gap = []
        return result + [each.piece for each in gap]

    def _within(self, tag: Tag, start: int, end: int) -> Iterator[Word | _InGap]:
        """Yield the target words from `start` to `end`, with the codes that `tag` encloses."""
        spans = self._choose_spans(tag, start, end)
        is_free = np.ones(end - start + 1, bool)  # A gap is free if no child tag encloses it.
        for first, last in spans.values():
            is_free[first + 1 - start : last - start] = False

        groups = [each for each in tag.children if isinstance(each, Group)]
        in_gaps: dict[int, list[_InGap]] = {}
        for group, gap in self._choose_gaps(tag, groups, start, is_free):
            own = (_InGap(code, n < group.before_space) for n, code in enumerate(group.codes))
            in_gaps.setdefault(gap, []).extend(own)
        for child in tag.children:
            if isinstance(child, Tag) and child not in spans:
                sentence = self._sentence_of(child.start)
                self.crowded.add(sentence)
                gap = _nearest(self.edges[sentence + 1], start, is_free)
                in_gaps.setdefault(gap, [])[:0] = self._untranslated(child)

        children = {first: child for child, (first, _) in spans.items()}
        position = start
        while position < end:
            yield from in_gaps.get(position, ())
            if inner := children.get(position):
                assert inner.opening and inner.closing
                yield _InGap(inner.opening, False)
                yield from self._within(inner, *spans[inner])
                yield _InGap(inner.closing, True)
                position = spans[inner][1]
            else:
                yield self.words[position]
                position += 1
        yield from in_gaps.get(end, ())

    def _choose_spans(self, parent: Tag, start: int, end: int) -> dict[Tag, tuple[int, int]]:
        """Choose each child tag's target words. A tag that finds none free is left out."""
        tags = [child for child in parent.children if isinstance(child, Tag)]
        gains = {tag: self._gains(tag, start, end) for tag in tags}
        is_taken = np.zeros(end - start, bool)
        spans = {}
        # The tags that are most strongly aligned to a word choose first.
        for tag in sorted(tags, key=lambda tag: -gains[tag][1].max(initial=-1)):
            offset, own = gains[tag]
            own = np.where(is_taken[offset - start :][: len(own)], -np.inf, own)
            if run := _best_run(own):
                spans[tag] = offset + run[0], offset + run[1]
                is_taken[spans[tag][0] - start : spans[tag][1] - start] = True
        if spans and sum(tag.end - tag.start for tag in tags) == parent.end - parent.start:
            self._leave_no_word_out(spans, start, end)
        return spans

    def _gains(self, tag: Tag, start: int, end: int) -> tuple[int, np.ndarray]:
        """Return the first target word that a tag may enclose, and its gain from each word.

        The gains cover the words of the tag's sentences that lie between `start` and `end`.
        """
        first, last = self._sentence_of(tag.start), self._sentence_of(tag.end - 1)
        start = min(max(start, self.edges[first]), end)
        end = max(min(end, self.edges[last + 1]), start)
        gains = self._shares(tag.start, tag.end, start, end) - 0.5
        gains[[word.code is not None for word in self.words[start:end]]] *= 2 * _CERTAIN
        if first < last:  # The tag must reach across the ends of the sentences that it spans.
            gains[max(0, self.edges[first + 1] - 1 - start) : self.edges[last] + 1 - start] = (
                2 * _CERTAIN
            )
        return start, gains

    def _leave_no_word_out(self, spans: dict[Tag, tuple[int, int]], start: int, end: int) -> None:
        """Widen the spans to cover all target words, as the tags cover all their parent's words."""
        ordered = sorted(spans, key=spans.__getitem__)
        cuts = [start]
        for left, right in itertools.pairwise(ordered):
            between = spans[left][1], spans[right][0]
            shares = [self._shares(tag.start, tag.end, *between) for tag in (left, right)]
            cuts.append(between[0] + int(np.argmax([0, *np.cumsum(shares[0] - shares[1])])))
        spans.update(zip(ordered, itertools.pairwise([*cuts, end]), strict=True))

    def _choose_gaps(
        self, parent: Tag, groups: list[Group], start: int, is_free: np.ndarray
    ) -> Iterator[tuple[Group, int]]:
        """Yield each group with its gap in the translation. The groups keep their order."""
        end, earliest = start + len(is_free) - 1, start
        for index, group in enumerate(groups):
            sentence = self._sentence_of(group.gap)
            if group.gap == parent.start:
                wanted = start
            elif group.gap == parent.end:
                wanted = end
            elif group.gap == self.source_edges[sentence]:
                wanted = self.edges[sentence]
            else:
                first = max(start, self.edges[sentence]) + 1
                # Line ends do not share a gap, or a subtitle could be left without words.
                if index and _is_white(group):
                    first = max(first, earliest + 1)
                last = min(end, self.edges[sentence + 1])
                gaps = [gap for gap in range(max(first, earliest), last) if is_free[gap - start]]
                stop = min(parent.end, self.source_edges[sentence + 1])
                later = groups[index + 1 : bisect.bisect_left(groups, stop, key=lambda g: g.gap)]
                wanted = self._best_gap(group, sentence, gaps, later) if gaps else last
            earliest = _nearest(max(wanted, earliest), earliest, is_free[earliest - start :])
            yield group, earliest

    def _best_gap(self, group: Group, sentence: int, gaps: list[int], later: list[Group]) -> int:
        """Return the gap that best parts the translations of the words before and after `group`."""
        start, end = self.edges[sentence : sentence + 2]
        from_before = self._shares(0, group.gap, start, end)
        scores = np.cumsum(from_before - 0.5)[np.array(gaps) - 1 - start]
        if _is_white(group):
            can_wrap = np.array([self._can_wrap_at(gap) for gap in gaps])
            scores -= _WITHIN_A_WORD * ~can_wrap
            left_for_later = can_wrap.sum() - can_wrap.cumsum()
            scores -= _CERTAIN * np.maximum(0, sum(map(_is_white, later)) - left_for_later)
        return gaps[int(scores.argmax())]

    def _can_wrap_at(self, gap: int) -> bool:
        word = self.words[gap]
        return bool(word.space) or is_unspaced(word.text[0])

    def _shares(self, source_start: int, source_end: int, start: int, end: int) -> np.ndarray:
        """Return how much of each target word in a range comes from these source words."""
        if start == end:
            return np.zeros(0)
        first, last = (bisect.bisect_right(self.edges, word) - 1 for word in (start, end - 1))
        shares = []
        for index in range(first, last + 1):
            (words, weights), offset = self.sentences[index], self.source_edges[index]
            if weights is None:
                shares.append(np.full(len(words), float(source_start <= offset < source_end)))
            else:
                columns = slice(max(0, source_start - offset), max(0, source_end - offset))
                shares.append(weights[:, columns].sum(1, dtype=np.float64))
        return np.concatenate(shares)[start - self.edges[first] : end - self.edges[first]]

    def _sentence_of(self, source_word: int) -> int:
        return bisect.bisect_right(self.source_edges, source_word) - 1

    def _untranslated(self, tag: Tag) -> list[_InGap]:
        """Return a tag around its source words, since an empty link could not be followed."""
        words = [word for word in self.passage.words[tag.start : tag.end] if not word.code]
        text = "".join(word.space + word.text for word in words).strip()
        opening, *others = tag.codes()
        space = Code(Role.MARK, " ", is_text=True)
        pieces: list[Piece] = [space, opening, text, *others]
        return [_InGap(piece, True) for piece in pieces]


def _is_white(group: Group) -> bool:
    return any(code.role in WHITE for code in group.codes)


def _nearest(wanted: int, start: int, is_free: np.ndarray) -> int:
    """Return the free gap that is nearest to `wanted`. `is_free[0]` is for gap `start`."""
    if 0 <= wanted - start < len(is_free) and is_free[wanted - start]:
        return wanted
    free = start + np.flatnonzero(is_free)
    return int(free[np.abs(free - wanted).argmin()])


def _best_run(gains: np.ndarray) -> tuple[int, int] | None:
    """Return the range with the largest sum (Kadane's algorithm), or None if all gains are -inf."""
    best, best_sum, start, total = None, -np.inf, 0, 0.0
    for index, gain in enumerate(gains.tolist()):
        if total <= 0:
            start, total = index, 0.0
        total += gain
        if total > best_sum:
            best, best_sum = (start, index + 1), total
    return best
