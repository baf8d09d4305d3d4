"""Pick the translations to report among a sentence's hypotheses."""

from collections.abc import Iterable, Sequence

from nmt.config.sections.search import SearchConfig
from nmt.errors import NmtError
from nmt.inference.mbr import rank_by_consensus
from nmt.search.beams import Hypothesis
from nmt.tokenizers.base import Tokenizer

Candidate = tuple[str, Hypothesis]  # This is a hypothesis with its text.


def candidates_of(
    hypotheses: Sequence[Hypothesis], target: Tokenizer, config: SearchConfig
) -> list[Candidate]:
    """Return the hypotheses that compete, in the order of the search or of MBR by chrF."""
    if not hypotheses:
        raise NmtError(
            "The model gives no translation a finite score: its weights are damaged, "
            "or the precision is too low. Try `precision=float32`."
        )
    # Search emits no line break as such, but byte pieces can still spell U+2028.
    texts = (" ".join(target.decode(each.ids).strip().splitlines()) for each in hypotheses)
    decoded = zip(texts, hypotheses, strict=True)
    if config.mbr:
        own = list(decoded)[: config.mbr]
        if config.is_reranked:
            return own
        return [own[n] for n in rank_by_consensus([text for text, _ in own], config.mbr_beta)]
    if config.is_reranked:
        return _distinct(decoded)[: config.beam]
    if config.nbest == 1:  # A weak model may write a space and stop.
        return [next((each for each in decoded if each[0]), ("", hypotheses[0]))]
    return list(decoded)


def best_of(ordered: list[Candidate], config: SearchConfig) -> list[Candidate]:
    """Return the first `nbest` distinct candidates, or else the samples as they were drawn."""
    if len(ordered) == 1 or config.reports_samples:
        return ordered
    return _distinct(ordered)[: config.nbest]


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Keep each text's first candidate. An empty text comes last, whatever its score."""
    distinct: dict[str, Hypothesis] = {}  # Two segmentations of a text are one translation.
    for text, hypothesis in candidates:
        distinct.setdefault(text, hypothesis)
    return sorted(distinct.items(), key=lambda each: not each[0])
