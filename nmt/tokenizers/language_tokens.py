"""Language tokens tell a multilingual model its languages. Users never type them."""

from typing import NamedTuple

from nmt.config.sections.train import LanguageTokens
from nmt.tokenizers.base import Vocabulary


class LeadingIds(NamedTuple):
    """These ids come before the text's own, on each side. Search forces those of the target."""

    source: tuple[int, ...] = ()
    target: tuple[int, ...] = ()


def leading_ids(
    vocabulary: Vocabulary, placement: LanguageTokens | None, source_lang: str, target_lang: str
) -> LeadingIds:
    """Return a direction's language tokens. Both codes must be spelt as the vocabulary has them."""
    source, target = (side.language_ids for side in vocabulary)
    if placement == "source_tag":  # OPUS-MT and Johnson et al. (2017) do this.
        return LeadingIds((source[target_lang],))
    if placement == "both_sides":  # M2M100, NLLB and mBART-50 do this.
        return LeadingIds((source[source_lang],), (target[target_lang],))
    return LeadingIds()
