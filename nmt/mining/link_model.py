"""Score the possible links between two sides, and learn from the links that a search has found.

A link's score is the log of its shape's probability, plus the evidence of its lengths, its words
and its boundaries, and of an encoder if there is one.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nmt.kernels.cpu.sentence_links import add_word_evidence
from nmt.lexicon.learning import Guesses, learn_lexicon
from nmt.lexicon.lengths import LengthModel
from nmt.lexicon.rows import Floats, Ints, Rows, ranges
from nmt.lexicon.stems import Vocabulary, stems_of
from nmt.mining.band import Band
from nmt.mining.sides import Document, Side, sentences_of, sums_of_runs
from nmt.mining.similarity import Encoder, Similarity

# A shape gives a link's numbers of source and target sentences. Each has the share that is assumed
# before the text is seen. The first two leave a sentence out.
_USUAL_SHARES = {
    (1, 0): 0.015,
    (0, 1): 0.015,
    (1, 1): 0.8,
    **dict.fromkeys([(1, 2), (2, 1)], 0.06),
    (2, 2): 0.015,
    **dict.fromkeys([(1, 3), (3, 1)], 0.01),
    **dict.fromkeys([(2, 3), (3, 2)], 0.003),
    **dict.fromkeys([(1, 4), (4, 1)], 0.002),
    **dict.fromkeys([(3, 3), (1, 5), (5, 1), (2, 4), (4, 2)], 0.001),
    **dict.fromkeys([(3, 4), (4, 3)], 0.0003),
}
SHAPES = np.array(list(_USUAL_SHARES))
COMMON_SHAPES = SHAPES[:5]
ONE_TO_ONE = 2
# These say how much likelier than others each class of `Side` is to be inside a link at first.
_USUAL_JOINS = np.array([[1, 4], [1, 4], [1, 4], [1, 4], [3, 4], [4, 4]]).ravel()
_USUAL_PARAGRAPH_JOINS = np.array([1, 1, 0.1])
_USUAL_BRACKET_JOINS = np.array([1, 6])
_USUAL_SKIPS = np.array([1, 3, 3, 10])  # This says the same of being left out.
SURE = 0.8  # The model learns its words from the links that have at least this probability.
_PRIOR_LINKS = 30  # A starting value counts as this many links.
_PRIOR_CASES = 3  # A starting value for a class of sentences counts as this many cases.
_LONGEST_SKIP = 3
_FOLD_RUN = 4  # This many neighbouring sentences share a fold of the lexicon.
_MANY_SENTENCES = 3000  # A shorter text has more folds, so that each learns from more of it.
_CELLS_AT_ONCE = 2048
_WORD_WEIGHT = 0.35  # The words' evidence is counted in both directions, and is not independent.
_SKIP_COST = 2.5  # An encoder hardly sees a short part of a run, so to leave one out costs more.


class Links(NamedTuple):
    """This table holds links between sentences, with an entry for each in every array."""

    nodes: Ints  # [links, 2] holds the node where each link ends.
    shapes: Ints  # These are indices into `SHAPES`.
    probabilities: Floats
    scores: Floats

    @classmethod
    def joined(cls, parts: Sequence["Links"]) -> Self:
        none = np.zeros((0, 2), int), np.zeros(0, int), np.zeros(0), np.zeros(0)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def where(self, chosen: np.ndarray) -> Self:
        return type(self)(*(array[chosen] for array in self))

    @property
    def sizes(self) -> Ints:
        return SHAPES[self.shapes]

    @property
    def paired(self) -> Self:
        return self.where(self.shapes >= ONE_TO_ONE)

    def sentences(self, side: int) -> Rows:
        sizes = self.sizes[:, side]
        return Rows.of_sizes(ranges(self.nodes[:, side] - sizes, sizes), sizes)


class LinkModel:
    def __init__(
        self,
        sources: Sequence[Document],
        targets: Sequence[Document],
        dictionary: Sequence[tuple[str, str]] = (),
        encoder: Encoder | None = None,
    ) -> None:
        stems = [stems_of(sentences_of(documents)) for documents in (sources, targets)]
        self.vocabulary = vocabulary = Vocabulary(stems)
        self.sides = Side(sources, stems[0], vocabulary), Side(targets, stems[1], vocabulary)
        self.guesses = Guesses.both_ways(vocabulary, [s.words for s in self.sides], dictionary)
        self.similarity: Similarity | None = None
        self.lengths = LengthModel(self.likely_shifts()[0])
        self._heads = np.full(vocabulary.size, -1)
        self.learn(Links.joined([]))
        # The encoder has no say until some links have shown how well it knows these languages.
        self.similarity = Similarity(encoder, self.sides) if encoder else None

    def likely_shifts(self) -> tuple[float, float]:
        """Guess the log ratio of lengths from the average sentences, and from the whole texts.

        The first is right if a chapter is missing, and the second if one side is cut more finely.
        """
        counts, totals = np.array([[len(s.lengths), s.lengths.sum()] for s in self.sides]).T.clip(
            min=1
        )
        whole = float(np.log(totals[1] / totals[0]))
        return whole - float(np.log(counts[1] / counts[0])), whole

    def scores(self, band: Band, shapes: Ints = SHAPES) -> Floats:
        """Score the links of these shapes that end in each cell. `shapes` must begin `SHAPES`."""
        scores = np.empty((len(band), len(shapes)), np.float32)
        for start in range(0, len(band), _CELLS_AT_ONCE):
            cells = slice(start, start + _CELLS_AT_ONCE)
            nodes = band.nodes[0][cells], band.nodes[1][cells]
            scores[cells] = self._scores_of_form(*nodes, shapes)
            if self.similarity and self.similarity.trust:
                scores[cells, ONE_TO_ONE:] += self.similarity.estimate(*nodes, shapes[ONE_TO_ONE:])
        flipped = band.transposed()
        self._add_words(scores, 0, band, np.arange(len(band)), shapes)
        self._add_words(
            scores, 1, flipped, band.cells(*flipped.nodes[::-1]), shapes[:, ::-1].copy()
        )
        return scores

    def _scores_of_form(self, sources: Ints, targets: Ints, shapes: Ints) -> Floats:
        """Score all that needs no knowledge of words: the shape, the lengths and the boundaries."""
        (source, target), (down, across) = self.sides, shapes[ONE_TO_ONE:].T
        scores = np.empty((len(sources), len(shapes)), np.float32)
        scores[:, 0], scores[:, 1] = self._skips[0][sources], self._skips[1][targets]
        lengths = source.log_lengths[sources][:, down], target.log_lengths[targets][:, across]
        scores[:, ONE_TO_ONE:] = (
            self.lengths.log_density(*lengths)
            + self._runs[0][sources][:, down]
            + self._runs[1][targets][:, across]
            + self._endings[source.endings[sources - 1], target.endings[targets - 1], None]
            + self._paragraphs[
                source.paragraph_ends[sources - 1], target.paragraph_ends[targets - 1], None
            ]
        )
        return scores + self._log_shares[: len(shapes)]

    def _add_words(self, scores: Floats, side: int, band: Band, cells: Ints, shapes: Ints) -> None:
        own, other, table = self.table_rows[side], self.sides[1 - side], self.lexicon[side]
        add_word_evidence(
            scores,
            cells,
            band.arrays,
            shapes,
            (own.values, own.offsets[band.top :]),
            (other.words.values, other.words.offsets, other.rarities),
            (table.words.values, table.words.offsets, table.probabilities, table.unexplained),
            self._heads,
            _WORD_WEIGHT,
        )

    def learn(self, links: Links) -> None:
        """Estimate everything anew from these links, which must be in order within a document."""
        paired = links.paired
        single = paired.nodes[paired.shapes == ONE_TO_ONE]
        lengths = (side.log_lengths[single[:, n], 1] for n, side in enumerate(self.sides))
        self.lengths = self.lengths.fitted(*lengths)
        # A longer stretch without partners is a gap, which says nothing about single sentences.
        is_paired = links.shapes >= ONE_TO_ONE
        stretches = is_paired.cumsum()
        links = links.where(is_paired | (np.bincount(stretches)[stretches] <= _LONGEST_SKIP + 1))
        usual = np.array(list(_USUAL_SHARES.values()))
        counts = np.bincount(links.shapes, minlength=len(SHAPES)) + _PRIOR_LINKS * usual
        self._log_shares = np.log(counts / counts.sum()).astype(np.float32)
        self._learn_boundaries(links)
        sure = paired.where(paired.probabilities >= SURE)
        self._learn_words(sure)
        if self.similarity:
            self.similarity.learn(sure.nodes[sure.shapes == ONE_TO_ONE])
            self._log_shares[:ONE_TO_ONE] -= _SKIP_COST * self.similarity.trust

    def _learn_boundaries(self, links: Links) -> None:
        paired, (source, target) = links.paired, self.sides
        lasts = paired.nodes.T - 1
        self._endings = _agreement(source.endings, target.endings, *lasts)
        self._paragraphs = _agreement(source.paragraph_ends, target.paragraph_ends, *lasts)
        self._paragraphs[0, :] = self._paragraphs[:, 0] = 0
        self._runs, self._skips = [], []
        for number, side in enumerate(self.sides):
            linked = paired.sentences(number).values
            inner = np.setdiff1d(linked, lasts[number], assume_unique=True)
            joins = _preference(side.breaks, inner, _USUAL_JOINS)
            joins += _preference(side.paragraph_ends, inner, _USUAL_PARAGRAPH_JOINS)
            joins += _preference(side.open_brackets, inner, _USUAL_BRACKET_JOINS)
            # The boundary after a run's last sentence is not inside it.
            inside = sums_of_runs(joins) - np.append(0, joins)[:, None]
            self._runs.append((inside - side.by_chance / 2).astype(np.float32))
            skipped = links.nodes[links.shapes == number, number] - 1
            self._skips.append(np.append(0, _preference(side.fragments, skipped, _USUAL_SKIPS)))

    def _learn_words(self, sure: Links) -> None:
        counts = [len(side.sentences) for side in self.sides]
        fold_count = 1 if not len(sure.shapes) else 4 if counts[0] > _MANY_SENTENCES else 8
        link_folds = sure.nodes[:, 0] // _FOLD_RUN % fold_count
        sentences = [sure.sentences(number) for number in (0, 1)]
        pairs = []
        for side, linked in zip(self.sides, sentences, strict=True):
            words = side.words.take(linked.values)
            pairs.append(
                Rows.grouped(linked.owners().repeat(words.sizes), words.values, len(linked))
            )
        self.lexicon = learn_lexicon(
            pairs, link_folds, fold_count, self.guesses, self.vocabulary.size
        )
        # A sentence is judged by the part of the lexicon that was learned without its own link.
        self.table_rows = []
        for side, linked, table in zip(self.sides, sentences, self.lexicon, strict=True):
            folds = np.zeros(len(side.sentences), int)
            folds[linked.values] = link_folds.repeat(linked.sizes)
            self.table_rows.append(table.rows_for(side.words, folds))


def _preference(classes: Ints, chosen: Ints, usual: Floats) -> Floats:
    """Give for each sentence the log of how much commoner its class is among the chosen ones."""
    shares = np.bincount(classes, minlength=len(usual)) / max(1, len(classes))
    expected = len(chosen) * shares
    seen = np.bincount(classes[chosen], minlength=len(usual))
    usual = usual / max(float(usual @ shares), 1e-9)
    weights = _PRIOR_CASES / usual.clip(min=1)
    return np.log((seen + weights * usual) / (expected + weights))[classes]


def _agreement(sources: Ints, targets: Ints, source_lasts: Ints, target_lasts: Ints) -> Floats:
    """Give the evidence for a link whose last sentences are in each two classes."""
    size = max(sources.max(initial=0), targets.max(initial=0)) + 1
    down, across = (
        (np.bincount(c, minlength=size) + 0.5) / (len(c) + 0.5 * size) for c in (sources, targets)
    )
    # It is assumed at first that the classes mostly agree, as far as both sides have them.
    same = 0.7 * np.minimum(down, across)
    usual = np.diag(same) + np.outer(down - same, across - same) / (1 - same.sum())
    seen = np.bincount(sources[source_lasts] * size + targets[target_lasts], minlength=size * size)
    joint = (seen.reshape(size, size) + _PRIOR_LINKS * usual) / (seen.sum() + _PRIOR_LINKS)
    return np.log(joint / np.outer(joint.sum(1), joint.sum(0))).astype(np.float32)
