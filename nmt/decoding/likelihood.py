"""How probable a model finds given translations: for perplexity, and for filtering a corpus."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nmt.decoding.chunks import cut_into_chunks
from nmt.decoding.forced import token_log_probs
from nmt.decoding.lines import LineTranslator
from nmt.decoding.search import longest_sentence
from nmt.errors import NmtError
from nmt.progress import name_lines

_CHUNK_LINES = 2000


def pair_log_probs(
    translator: LineTranslator, sources: Sequence[str], targets: Sequence[str], first_line: int = 1
) -> list[list[float]]:
    """Of each target token and the end. A pair that is too long for the model gets none."""
    vocabulary, longest = translator.vocabulary, longest_sentence(translator.models)
    sides = [
        codec.encode([codec.in_own_form(line.strip()) for line in lines])
        for codec, lines in zip(vocabulary, (sources, targets), strict=True)
    ]
    fits = [max(map(len, pair)) <= longest for pair in zip(*sides, strict=True)]
    if too_long := [number for number, fit in enumerate(fits, first_line) if not fit]:
        translator.reporter.warn(f"{name_lines(too_long)}: over {longest} tokens, so not scored.")
    source, target = ([ids for ids, fit in zip(side, fits, strict=True) if fit] for side in sides)
    found = iter(token_log_probs(translator.models, source, target, vocabulary))
    return [next(found) if fit else [] for fit in fits]


@dataclass(frozen=True)
class Likelihood:
    log_prob: float = 0.0  # In nats.
    tokens: int = 0  # End-of-sentence tokens included.

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Likelihood(self.log_prob + other.log_prob, self.tokens + other.tokens)

    @property
    def per_token(self) -> float:
        """-inf without tokens, so that a filter drops a pair that could not be scored."""
        return self.log_prob / self.tokens if self.tokens else -math.inf

    @property
    def perplexity(self) -> float:
        return math.exp(-self.per_token)


def likelihood_lines(
    translator: LineTranslator,
    sources: Iterable[Sequence[str]],
    targets: Iterable[str],
    by_sentence: bool,
    as_json: bool,
) -> Iterator[str]:
    """What `nmt score --log-prob` prints: a line for each pair, or one for all."""
    total = Likelihood()
    for line, pair in enumerate(_likelihoods(translator, sources, targets), 1):
        total += pair
        if by_sentence and as_json:
            per_token = pair.per_token if pair.tokens else None
            yield json.dumps({"line": line, "per_token": per_token, **vars(pair)})
        elif by_sentence:
            yield f"{pair.per_token:.4f}\t{pair.log_prob:.4f}\t{pair.tokens}"
    if by_sentence:
        return
    if not total.tokens:
        raise NmtError("There is no pair to score. Give files with one sentence a line.")
    figures = f"log_prob {total.log_prob:.2f}, tokens {total.tokens:,}"
    values = {"perplexity": {"score": total.perplexity, **vars(total)}}
    yield json.dumps(values) if as_json else f"perplexity = {total.perplexity:.2f} ({figures})"


def _likelihoods(
    translator: LineTranslator, sources: Iterable[Sequence[str]], targets: Iterable[str]
) -> Iterator[Likelihood]:
    """One for each pair. `sources` comes in blocks."""
    with translator.reporter.task("Scoring", "pairs") as advance:
        for chunk in cut_into_chunks(sources, _CHUNK_LINES, references=targets):
            assert chunk.references
            for scores in pair_log_probs(
                translator, chunk.lines, chunk.references, chunk.first_line
            ):
                yield Likelihood(sum(scores), len(scores))
            advance(len(chunk.lines))
