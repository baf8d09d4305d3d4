"""Choose which of a teacher's translations a student learns from (Kim and Rush, 2016)."""

from collections.abc import Sequence

from nmt.inference.mbr import pairwise_chrf
from nmt.inference.quality_flags import repeats_itself
from nmt.inference.segments import HIT_LIMIT, WROTE_UNK, Translation

_CHRF_BETA = 2.0


def why_degenerate(source: str, translation: Translation) -> str | None:
    """Return why a translation is unfit to learn from, or None if it is fit."""
    if not translation.text:
        return "empty"
    if HIT_LIMIT in translation.warnings:
        return "cut_off"
    if WROTE_UNK in translation.warnings:
        return "unknown"
    if repeats_itself(source, translation.text):
        return "repetition"
    return None


def choose_target(
    source: str, candidates: Sequence[Translation], reference: str | None
) -> tuple[str, str | None]:
    """Return the fit candidate that is nearest to the reference, or without one the likeliest.

    If no candidate is fit, return the likeliest. The second value then says what is wrong with it.
    """
    sound = [each.text for each in candidates if not why_degenerate(source, each)]
    if not sound:
        return candidates[0].text, why_degenerate(source, candidates[0])
    if reference is None or len(sound) == 1:
        return sound[0], None
    scores = pairwise_chrf([*sound, reference], _CHRF_BETA)[:-1, -1]
    return sound[int(scores.argmax())], None
