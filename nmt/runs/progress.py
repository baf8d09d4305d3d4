"""How far a run has come. Each checkpoint stores this."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Validation:
    step: int
    loss: float  # Nats a token, without label smoothing.
    score: float  # BLEU, or a parser's F1.

    @property
    def perplexity(self) -> float:
        return math.exp(min(self.loss, 100))


@dataclass
class Progress:
    """The step alone locates the data and seeds dropout, so no random state is stored."""

    step: int = 0
    target_tokens: int = 0
    flops: float = 0.0
    seconds: float = 0.0
    validations: list[Validation] = field(default_factory=list)

    def ranking(self, metric: str) -> list[Validation]:
        """Best first. Loss breaks ties in the score, and the earlier step those in both."""
        return sorted(
            self.validations, key=lambda v: (-v.score if metric == "score" else 0, v.loss)
        )

    def validations_since_best(self, metric: str) -> int:
        ranking = self.ranking(metric)
        return sum(validation.step > ranking[0].step for validation in ranking)
