"""Align the sentences of documents that translate each other, with or without an encoder.

The first search knows only lengths, punctuation, and the numbers, names and cognates that the two
sides share. Each later search uses a lexicon that was learned from the surest links of all the
documents (Moore, 2002).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nmt.lexicon.lengths import LengthModel
from nmt.mining.link_model import LinkModel, Links
from nmt.mining.search import BestPath, Node, search
from nmt.mining.sides import Document
from nmt.mining.similarity import Encoder
from nmt.progress import Reporter, Silent, counted

_ROUNDS = 4
_LIKELY_RELATED = 1.0  # These are the log odds that the caller gave a document's translation.
_ENOUGH = 6.0  # Related documents have at least this much evidence.
# Each pair must add this much, since texts of one genre share some words and habits by chance.
_FOR_EACH_PAIR = 0.7
_FEW_SENTENCES = 5
_STOCK_PHRASES = 30  # Unrelated texts of one genre may share this many, and long ones some more.
_OTHER_SHIFT = 0.05  # A second guess at the ratio of lengths is tried if it differs by this much.


class Link(NamedTuple):
    """A link joins runs of sentences, counted from 0. One is empty if the other has no match."""

    source: range
    target: range
    score: float  # This is the probability that exactly these sentences belong together.


@dataclass(frozen=True)
class Alignment:
    links: list[Link]  # They are in order, and each sentence is in exactly one.
    evidence: float  # This is the log of how much likelier the documents are related than not.
    problem: str | None = None  # If there are no pairs, this clause says why.

    @property
    def pairs(self) -> list[Link]:
        return [link for link in self.links if link.source and link.target]


def align_sentences(
    documents: Sequence[tuple[Document, Document]],
    *,
    dictionary: Sequence[tuple[str, str]] = (),
    encoder: Encoder | None = None,
    reporter: Reporter | None = None,
) -> list[Alignment]:
    """Align each source document with its target. All must be in the same two languages.

    Give all the documents in one call, since each is aligned with what the others teach.
    """
    usable = [n for n, pair in enumerate(documents) if all(each.sentences for each in pair)]
    alignments = [_unlinked(*pair, 0.0, "one of them has no text") for pair in documents]
    if not usable:
        return alignments
    sources, targets = ([documents[n][side] for n in usable] for side in (0, 1))
    model = LinkModel(sources, targets, dictionary, encoder)
    corners = [corners_of(model, n, n) for n in range(len(usable))]
    paths = _search_in_rounds(model, corners, reporter or Silent())
    for number, (first, last), path in zip(usable, corners, paths, strict=True):
        if problem := problem_with(path, first, last):
            alignments[number] = _unlinked(*documents[number], path.evidence, problem)
            continue
        ends = path.links.nodes - first
        spans = np.stack([ends - path.links.sizes, ends], 2).tolist()
        # Where the documents themselves are in doubt, so is each of their links.
        related = 1 / (1 + math.exp(-path.evidence - _LIKELY_RELATED))
        scores = (related * path.links.probabilities).tolist()
        links = [Link(range(*s), range(*t), p) for (s, t), p in zip(spans, scores, strict=True)]
        alignments[number] = Alignment(links, path.evidence)
    return alignments


def corners_of(model: LinkModel, source: int, target: int) -> tuple[Node, Node]:
    """Return the nodes before and after a source document and a target document."""
    rows, columns = (side.bounds for side in model.sides)
    return (int(rows[source]), int(columns[target])), (
        int(rows[source + 1]),
        int(columns[target + 1]),
    )


def problem_with(path: BestPath, first: Node, last: Node) -> str | None:
    """Say why the two documents seem to be no translations, if they do not."""
    shorter = min(last[0] - first[0], last[1] - first[1])
    paired = path.links.paired
    found = int(paired.sizes[paired.probabilities >= 0.5].min(1).sum())
    # A few sentences cannot give much evidence, so they get the benefit of the doubt.
    least = min(_ENOUGH, (shorter - _FEW_SENTENCES) / 2)
    if path.evidence < least + _FOR_EACH_PAIR * max(0, len(paired.shapes) - 2 * _FEW_SENTENCES):
        return "their lengths, numbers and words agree no better than those of unrelated texts"
    if found < min(shorter / 5, _STOCK_PHRASES + shorter / 30):
        return f"a translation was found for only {found:,} of {counted(shorter, 'sentence')}"
    return None


def _search_in_rounds(
    model: LinkModel, corners: list[tuple[Node, Node]], reporter: Reporter
) -> list[BestPath]:
    likeliest, other = model.likely_shifts()
    shifts = [likeliest, other] if abs(likeliest - other) > _OTHER_SHIFT else [likeliest]
    total = (len(shifts) + _ROUNDS - 1) * len(model.sides[0].sentences)
    with reporter.task("Aligning", "sentences", total) as advance:

        def search_all(
            earlier: Sequence[BestPath | None], is_final: bool = False
        ) -> list[BestPath]:
            paths = []
            for (first, last), path in zip(corners, earlier, strict=True):
                paths.append(search(model, first, last, path and path.links, is_final))
                advance(last[0] - first[0])
            return paths

        tries: list[tuple[LengthModel, list[BestPath]]] = []
        for shift in shifts:
            model.lengths = LengthModel(shift)
            tries.append(
                (model.lengths, search_all(tries[0][1] if tries else [None] * len(corners)))
            )
        model.lengths, paths = max(tries, key=lambda each: sum(p.evidence for p in each[1]))
        for rounds_left in reversed(range(_ROUNDS - 1)):
            model.learn(Links.joined([path.links for path in paths if path.evidence > 0]))
            paths = search_all(paths, not rounds_left)
    return paths


def _unlinked(source: Document, target: Document, evidence: float, problem: str) -> Alignment:
    rows, columns = len(source.sentences), len(target.sentences)
    links = [Link(range(n, n + 1), range(0), 1.0) for n in range(rows)]
    links += [Link(range(rows, rows), range(n, n + 1), 1.0) for n in range(columns)]
    return Alignment(links, evidence, problem)
