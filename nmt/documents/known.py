"""Hold the translations that exist before the model is asked: memories, and earlier drafts."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nmt.documents.memory import Memory, Pair
from nmt.inference.alignment import SentencePair
from nmt.inference.quality_flags import probability_of
from nmt.inference.segments import Translation
from nmt.storage.files import content_hash

_BEFORE_A_CONTEXT = "\0"  # No source has this character.


class StoredDraft(NamedTuple):
    text: str
    probability: float
    warnings: Sequence[str]


@dataclass
class Drafts:
    """This class holds what the model gave for one file, so that no later run asks it again."""

    translations: dict[str, StoredDraft] = field(default_factory=dict)  # The keys are sentences.
    alignments: dict[str, str] = field(default_factory=dict)  # These are float16, in base64.
    matches: dict[str, str] = field(default_factory=dict)  # These pairs came from a memory.
    has_rivals: dict[str, bool] = field(default_factory=dict)  # Its keys are those of `matches`.

    def pairs(self, keys: Iterable[str]) -> list[Pair]:
        """Return these matches as pairs. An ambiguous one follows a rival, and so stays flagged."""
        found: list[Pair] = []
        for key in keys:
            (source, _, context), target = key.partition(_BEFORE_A_CONTEXT), self.matches[key]
            texts = [f"{target} ", target] if self.has_rivals.get(key) else [target]
            found += (Pair(source, text, context) for text in texts)
        return found

    def texts(self) -> dict[str, str]:
        """Map each sentence, and the key of each match, to its translation."""
        return {source: draft.text for source, draft in self.translations.items()} | self.matches


@dataclass(eq=False)
class Known:
    memories: Sequence[Memory] = ()  # A later one wins.
    earlier: Drafts = field(default_factory=Drafts)
    # Somebody has corrected these sentences in the output, so their drafts must not change.
    pinned: set[str] = field(default_factory=set)
    used: Drafts = field(default_factory=Drafts)

    def translation(self, sentence: str) -> Translation | None:
        draft = self.used.translations.get(sentence) or self.earlier.translations.get(sentence)
        if not draft:
            return None
        self.used.translations[sentence] = draft
        scores = [math.log(max(draft.probability, 1e-30))]
        return Translation(draft.text, 0.0, [], scores, warnings=list(draft.warnings))

    def keep_translation(self, sentence: str, translation: Translation) -> None:
        draft = StoredDraft(translation.text, probability_of(translation), (*translation.warnings,))
        self.used.translations[sentence] = draft

    def alignment(self, pair: SentencePair) -> np.ndarray | None:
        key = content_hash(pair)
        if not (stored := self.used.alignments.get(key) or self.earlier.alignments.get(key)):
            return None
        self.used.alignments[key] = stored
        weights = np.frombuffer(base64.b64decode(stored), "<f2").astype(np.float32)
        return weights.reshape(len(pair.target_words), len(pair.source_words))

    def keep_alignment(self, pair: SentencePair, weights: np.ndarray) -> np.ndarray:
        """Return the weights as they are stored, so that a later run puts each tag back alike."""
        rounded = weights.astype("<f2")
        self.used.alignments[content_hash(pair)] = base64.b64encode(rounded.tobytes()).decode()
        return rounded.astype(np.float32)

    def keep_match(self, pair: Pair, has_rivals: bool) -> bool:
        """Return whether the last run lacked this pair."""
        key = _BEFORE_A_CONTEXT.join(filter(None, [pair.source, pair.context]))
        self.used.matches[key], self.used.has_rivals[key] = pair.target, has_rivals
        return self.earlier.matches.get(key) != pair.target
