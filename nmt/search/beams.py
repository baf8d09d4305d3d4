"""These classes hold the state of a search on the host, so a step reads the device only once."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nmt.data.factors import with_factors
from nmt.data.token_files import Ints
from nmt.kernels.jit import EntryPoint
from nmt.search.bookkeeping import (
    BeamArrays,
    Endings,
    Floats,
    Live,
    Moves,
    Stopping,
    live_beams,
    make_moves,
    step_inputs,
)

_live_beams, _step_inputs, _make_moves = map(EntryPoint, (live_beams, step_inputs, make_moves))
_COMPILED_FIELDS = operator.attrgetter(*BeamArrays._fields)

# An array has at least this many positions, since a CPU's softmax is slow on fewer.
COLUMNS = 16


class TreeRequest(NamedTuple):
    """This request makes a parser's output a well-formed tree over `words` words."""

    brackets: Ints  # `allowed_symbols` in `tree_grammar.py` explains these values.
    words: int


@dataclass(slots=True)
class Request:
    """A request describes one sentence to translate. None of its ids is the end-of-sentence id."""

    source: Sequence[int]
    prefix: Sequence[int] = ()  # The output starts with these.
    terms: Sequence[tuple[int, ...]] = ()  # The output contains each of these.
    seed: int = 0
    tree: TreeRequest | None = None  # In one search, all requests have one, or none has.
    copies: Sequence[int] = ()  # A shortlist must allow these: the source in the target's ids.
    factors: Sequence[int] = ()  # Source factors add these to the last ids of the source.

    @property
    def encoder_input(self) -> Sequence[int]:
        return with_factors(self.source, self.factors) if self.factors else self.source


class SmallVocabularies(NamedTuple):
    """These arrays list the pieces that a shortlist allows each sentence. See `shortlist.py`."""

    ids: Ints  # [sentences, columns]
    sizes: Ints  # [sentences] says how many of the columns are in use.


class Hypothesis(NamedTuple):
    ids: list[int]  # These leave out the end-of-sentence id.
    score: float  # This is the log-probability divided by the length penalty.
    hit_limit: bool
    token_scores: list[float]  # These are the log-probabilities of `ids` and of the end token.
    slot: int = 0  # The hypothesis ended in this beam.

    def without_first(self, count: int) -> "Hypothesis":
        return self._replace(ids=self.ids[count:], token_scores=self.token_scores[count:])


@dataclass
class Sentence:
    """A sentence holds a request that is being searched, and the hypotheses found for it."""

    ticket: int
    request: Request
    hypotheses: list[Hypothesis] = field(default_factory=list)
    # On a CPU each sample has its own generator, so it depends on no other sample or sentence.
    generators: list[np.random.Generator] = field(default_factory=list)


@dataclass
class Beams:
    """These arrays hold the beams of sentences that are decoded together, each at its own step.

    In the arrays with a column for each position, the last column repeats the newest value, so that
    value is in the same column for every sentence. The unused columns before it hold older values
    of the same path. These arrays have 32-bit values, since each step copies them.
    """

    sentences: NDArray[np.object_]  # [sentences] of `Sentence`
    step: Ints  # [sentences] counts the tokens of each beam.
    limit: Ints  # [sentences] has the most tokens that each output may have.
    prefix: Ints  # [sentences, the longest prefix]
    prefix_length: Ints  # [sentences]
    seed: Ints  # [sentences] has the 64 bits of each request's seed.
    best_scores: NDArray[np.float64]  # [sentences, width] has finished scores, or else -inf.
    source_length: Ints  # [sentences] counts the end-of-sentence token too.
    source_entries: Ints  # [sentences, source columns] indexes the source's KV cache.
    paths: Ints  # [sentences, width, columns] has a placeholder for the start, then the tokens.
    history: Floats  # [sentences, width, columns] has the log-probability up to each token.
    entries: Ints  # [sentences, width, columns] has each position's index in the target's KV cache.
    vocabulary: Ints  # [sentences, pieces] has the `ids` of `SmallVocabularies`.
    vocabulary_size: Ints  # [sentences] has the `sizes` of `SmallVocabularies`.

    @classmethod
    def start(
        cls,
        sentences: Sequence[Sentence],
        limit: Ints,
        encoded: Ints,
        width: int,
        vocabularies: SmallVocabularies | None = None,
    ) -> Self:
        """Start each sentence with one live beam. `encoded` has the sources' KV cache entries."""
        count = len(sentences)
        shape = (count, width, COLUMNS)
        history = np.full(shape, -math.inf, np.float32)
        history[:, 0] = 0
        lengths = [len(each.request.prefix) for each in sentences]
        prefixes = np.zeros((count, max(1, *lengths)), np.int64)
        for row in itertools.compress(itertools.count(), lengths):
            prefixes[row, : lengths[row]] = sentences[row].request.prefix
        ids, sizes = vocabularies or (np.zeros((count, 0), np.int64), np.zeros(count, np.int64))
        return cls(
            sentences=np.array(sentences, object),
            step=np.zeros(count, np.int64),
            limit=limit,
            prefix=prefixes,
            prefix_length=np.array(lengths),
            seed=np.array([each.request.seed for each in sentences], np.uint64).view(np.int64),
            best_scores=np.full(shape[:2], -math.inf),
            source_length=np.array([len(each.request.source) + 1 for each in sentences]),
            source_entries=encoded.astype(np.int32),
            paths=np.zeros(shape, np.int32),
            history=history,
            entries=np.zeros(shape, np.int32),
            vocabulary=ids,
            vocabulary_size=sizes,
        )

    def __len__(self) -> int:
        return len(self.step)

    @property
    def sums(self) -> Floats:
        """Return each beam's log-probability so far, as [sentences, width]."""
        return self.history[:, :, -1]

    def path(self, sentence: int, slot: int) -> list[int]:
        return self.paths[sentence, slot, 1 : self.step[sentence] + 1].tolist()

    @property
    def arrays(self) -> BeamArrays:
        return BeamArrays(*_COMPILED_FIELDS(self))

    def live(self) -> Live:
        return _live_beams(self.arrays)

    def step_inputs(self, live: Live, new_entries: Ints) -> Sequence[Ints]:
        """Record `new_entries` in the live beams, and return the fields of `StepInputs`."""
        return _step_inputs(self.arrays, live, new_entries)

    def make_room(self, steps: int) -> None:
        if (needed := int(self.step.max()) + steps + 1) > self.paths.shape[2]:
            self._set_columns(needed + 1, self.source_entries.shape[1])

    def room_for_endings(self, steps: int) -> Endings:
        shape = steps * self.sums.size, self.paths.shape[2]
        origins, scores = np.empty((shape[0], 3), np.int64), np.empty(shape[0])
        return Endings(
            np.zeros(1, np.int64), origins, scores, np.empty(shape, np.int32), np.empty(shape)
        )

    def make_moves(self, moves: Moves, stopping: Stopping) -> Endings:
        self.make_room(1)
        endings, types = self.room_for_endings(1), (np.float32, np.int64, np.int64, np.float32)
        _make_moves(self.arrays, Moves(*map(np.ascontiguousarray, moves, types)), stopping, endings)
        return endings

    def add_hypotheses(self, endings: Endings) -> None:
        count, limits = endings.filled[0], self.limit.tolist()
        rows = zip(
            endings.origins[:count].tolist(),
            endings.scores[:count].tolist(),
            endings.paths,
            endings.gains,
            strict=False,
        )
        for (index, slot, step), score, path, gains in rows:
            found = Hypothesis(
                path[:step].tolist(), score, step == limits[index], gains[: step + 1].tolist(), slot
            )
            self.sentences[index].hypotheses.append(found)

    def select(self, wanted: NDArray[np.bool_]) -> "Beams | None":
        """Return the wanted sentences without spare columns, or None if none is wanted."""
        if not wanted.any():
            return None
        places = np.flatnonzero(wanted)
        chosen = Beams(*(array.take(places, 0) for array in vars(self).values()))
        chosen._set_columns(*map(columns_for, (chosen.step.max() + 1, chosen.source_length.max())))
        chosen.vocabulary = chosen.vocabulary[:, : chosen.vocabulary_size.max()].copy()
        return chosen

    @staticmethod
    def join(first: "Beams | None", second: "Beams | None") -> "Beams | None":
        if first is None or second is None:
            return first or second
        return Beams(*map(_joined, vars(first).values(), vars(second).values()))

    def _set_columns(self, columns: int, source_columns: int) -> None:
        self.paths = with_columns(self.paths, columns)
        self.history = with_columns(self.history, columns)
        self.entries = with_columns(self.entries, columns)
        self.source_entries = with_columns(self.source_entries, source_columns)


def columns_for(length: int) -> int:
    return max(COLUMNS, int(length))


def with_columns(array: NDArray[Any], columns: int) -> NDArray[Any]:
    """Resize the last axis by dropping columns before the last one, or repeating the last one."""
    if array.shape[-1] == columns:
        return array
    kept = min(array.shape[-1], columns) - 1
    result = np.empty((*array.shape[:-1], columns), array.dtype)
    result[..., :kept], result[..., kept:] = array[..., :kept], array[..., -1:]
    return result


def _joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Concatenate the sentences of two arrays, and give both the columns of the wider one."""
    if first.ndim > 1:
        columns = max(first.shape[-1], second.shape[-1])
        first, second = with_columns(first, columns), with_columns(second, columns)
    return np.concatenate((first, second))


class Strategy(Protocol):
    """A strategy chooses a step's moves: the best ones, random ones, or those towards terms."""

    width: int

    def propose(self, log_probs: Tensor, beams: Beams, live: Live) -> tuple[Tensor, Tensor]:
        """Find a few next tokens for each beam on the device, without waiting for the device.

        Return their log-probabilities and their ids. `log_probs` is [live beams, vocabulary], and
        may be overwritten.
        """

    def choose(self, gains: Floats, tokens: Ints, beams: Beams, live: Live) -> Moves:
        """Decide among the proposed tokens, once they have reached the host."""
