"""Compare two versions of a text, each of which is a list of parts such as sentences."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from rapidfuzz.distance import Levenshtein


class Twins:
    """This class finds where each part of the old version stands in the new one.

    A part that neither version repeats is a landmark. A repeated part, such as a table's "Yes",
    goes with the landmark in its line, or else with the one before it. So it keeps its section.
    """

    def __init__(self, old: Sequence[str], new: Sequence[str], key: Callable[[str], str]) -> None:
        """Parts are the same if their keys are. A line ends with a part that ends in a newline."""
        self.of: dict[int, int] = {}  # This maps an old index to the new one of the same part.
        self.places = {len(old): len(new)}  # This says for every old index where its place went.
        self._versions, self._taken = (old, new), set[int]()
        ours, theirs = list(map(key, old)), list(map(key, new))
        single = {each for each, count in (Counter(ours) | Counter(theirs)).items() if count == 1}
        # The second round passes over landmarks that were added, deleted or reworded.
        for landmarks in (single, single.intersection(ours, theirs)):
            self._pair(_in_context(old, ours, landmarks), _in_context(new, theirs, landmarks))
        for kind, start, end, first, last in _opcodes(ours, theirs):
            for index in range(start, end):
                self.places[index] = place = min(first + index - start, last)
                if kind == "equal" and index not in self.of and place not in self._taken:
                    self.of[index] = place
                    self._taken.add(place)

    def pair_the_rest(self, key: Callable[[str], str]) -> None:
        """Pair the parts without a twin by a looser key. An empty key pairs nothing."""
        old, new = self._versions
        self._pair(
            ("" if index in self.of else key(part) for index, part in enumerate(old)),
            ("" if index in self._taken else key(part) for index, part in enumerate(new)),
        )

    def _pair(self, *versions: Iterable[Hashable]) -> None:
        """Pair the remaining parts in order, by any key that both versions have equally often."""
        by_key: dict[Hashable, tuple[list[int], list[int]]] = {}
        for side, (keys, taken) in enumerate(zip(versions, (self.of, self._taken), strict=True)):
            for index, key in enumerate(keys):
                if key and index not in taken:
                    by_key.setdefault(key, ([], []))[side].append(index)
        for ours, theirs in by_key.values():
            if len(ours) == len(theirs):
                self.of.update(zip(ours, theirs, strict=True))
                self._taken.update(theirs)

    def is_new(self, index: int) -> bool:
        return index not in self._taken


def _in_context(
    parts: Sequence[str], keys: Sequence[str], landmarks: set[str]
) -> Iterator[tuple[str, str]]:
    """Yield each part's key with that of its landmark."""
    ends, landmark = (index for index, part in enumerate(parts, 1) if part.endswith("\n")), ""
    for start, end in itertools.pairwise([0, *ends, len(parts)]):
        landmark = next((key for key in keys[start:end] if key in landmarks), landmark)
        for key in keys[start:end]:
            landmark = key if key in landmarks else landmark
            yield key, landmark


def hunks(old: Iterable[str], new: Iterable[str]) -> Iterator[tuple[range, range]]:
    """Yield each run of differences, as the indices on either side."""
    for is_same, run in itertools.groupby(_opcodes(old, new), lambda each: each[0] == "equal"):
        if not is_same:
            own = list(run)
            yield range(own[0][1], own[-1][2]), range(own[0][3], own[-1][4])


def _opcodes(old: Iterable[str], new: Iterable[str]) -> list:
    # The hint lets the search stay near the diagonal, so its cost is about linear.
    return Levenshtein.opcodes(list(old), list(new), score_hint=64).as_list()
