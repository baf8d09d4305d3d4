"""The tokens that tell a multilingual model its languages. Users never type them."""

from typing import NamedTuple

from nmt.config.settings import LanguageTokens
from nmt.tokenizers.base import Vocabulary


class LeadingIds(NamedTuple):
    """What comes before the text's own ids, on each side. The target's are forced in search."""

    source: tuple[int, ...] = ()
    target: tuple[int, ...] = ()


def leading_ids(
    vocabulary: Vocabulary, placement: LanguageTokens | None, source_lang: str, target_lang: str
) -> LeadingIds:
    """The languages are spelt as the vocabulary has them."""
    source, target = (side.language_ids for side in vocabulary)
    if placement == "source_tag":  # As in OPUS-MT, and in Johnson et al. (2017).
        return LeadingIds((source[target_lang],))
    if placement == "both_sides":  # As in M2M100, NLLB and mBART-50.
        return LeadingIds((source[source_lang],), (target[target_lang],))
    return LeadingIds()
