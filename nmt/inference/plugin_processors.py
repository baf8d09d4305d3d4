"""Make and run the logits processors that the search settings ask for."""

import functools
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from nmt.config.sections.search import SearchConfig
from nmt.config.validation import PartSettings
from nmt.errors import NmtError
from nmt.inference.banned_words import BannedWords
from nmt.registry import Part, bind, chosen_in, explaining_failure_of
from nmt.search.logits_processors import Processor, Rows
from nmt.tokenizers.base import Vocabulary

_REMEMBERED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Pieces:
    """This is the vocabulary as a logits processor gets it. It can be a key of a cache."""

    source: Sequence[str]  # A piece's index is its id.
    target: Sequence[str]
    eos_id: int  # This id ends a translation.

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        source, target = (tuple(side.pieces(range(side.size))) for side in vocabulary)
        return cls(source, target, vocabulary.target.eos_id)


class PluginProcessor:
    """This processor calls a plug-in, and checks what it gives back."""

    def __init__(self, part: Part, settings: PartSettings, pieces: Pieces) -> None:
        self.part, self.pieces = part, pieces
        with explaining_failure_of([part]):
            self.function = bind("processor", part.name, settings)
        self._lock = threading.Lock()  # Searches run side by side, which a plug-in need not know.

    def __call__(self, scores: Tensor, rows: Rows) -> None:
        # The lists are copies, so that a plug-in which edits them harms nothing.
        outputs, sources = (list(map(list, each)) for each in (rows.outputs, rows.sources))
        with self._lock, explaining_failure_of([self.part]):
            result = self.function(scores, outputs, sources, self.pieces)
        if result is None or result is scores:
            return
        if not isinstance(result, Tensor) or result.shape != scores.shape:
            given = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise NmtError(
                f"The processor {self.part.name} in {self.part.file} returned {given}. It must "
                f"edit the scores in place, or return a tensor of the shape {list(scores.shape)}."
            )
        scores.copy_(result)


class Processors:
    """This makes each processor once for its settings, since a plug-in may load a model."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        remembering = functools.lru_cache(_REMEMBERED)
        pieces = functools.cache(lambda: Pieces.of(vocabulary))
        self.banning = remembering(lambda words: BannedWords(words, vocabulary.target))
        self._plugin = remembering(
            lambda part, own: PluginProcessor(part, {part.name: json.loads(own)}, pieces())
        )

    def chosen_by(self, config: SearchConfig) -> list[Processor]:
        """Return the plug-ins, and last the ban on words, so that no plug-in can lift it."""
        processors: list[Processor] = [
            self._plugin(part, json.dumps(config.parts.get(part.name, {})))
            for part in (chosen_in(config) if config.processors else ())
        ]
        if config.banned_words:
            processors.append(self.banning(tuple(config.banned_words)))
        return processors
