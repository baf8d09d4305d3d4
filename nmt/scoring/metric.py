"""Define what a metric is. Built-in metrics and plug-ins both derive from `Metric`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from nmt.config.sections.score import ScoreConfig
from nmt.text.lines import Text

if TYPE_CHECKING:
    import torch

Statistics = Sequence[Sequence[float]]  # Each sentence has a row of numbers.


@dataclass(frozen=True)
class Score:
    name: str
    score: float
    signature: str
    figures: dict[str, float] = field(default_factory=dict)  # These are shown beside the score.
    decimals: int = 2

    def rounded(self, value: float) -> str:
        """Write a value that is on this score's scale."""
        return f"{value:.{self.decimals}f}"

    def __str__(self) -> str:
        figures = self.figures.items()
        beside = ", ".join(f"{key} {round(value, self.decimals):,}" for key, value in figures)
        return f"{self.name} = {self.rounded(self.score)}{f' ({beside})' if beside else ''}"


@dataclass(frozen=True)
class Texts:
    """A metric scores these texts. Each is a list of strings, with one for every sentence."""

    hypotheses: Text
    references: Sequence[Text]  # There may be several references, or none.
    sources: Text | None
    config: ScoreConfig

    def of_lines(self, indices: Sequence[int]) -> Self:
        def part(text: Text) -> Text:
            return Text(text.name, [text[index] for index in indices])

        return dataclasses.replace(
            self,
            hypotheses=part(self.hypotheses),
            references=list(map(part, self.references)),
            sources=None if self.sources is None else part(self.sources),
        )


class Metric:
    """A metric scores translations. Its constructor takes only its own settings.

    A metric whose score is the mean over the sentences overrides `sentence_scores`. Any other,
    such as BLEU, overrides `statistics` and `from_totals`.
    """

    name = ""  # Tables show this name, or else the registered one.
    needs_source = False
    needs_reference = True
    higher_is_better = True
    decimals = 2
    # If this is set, it names all that decides the scores besides the texts, and they are cached.
    fingerprint: str | None = None

    def load(self, device: "torch.device") -> None:
        """Load a model onto `device`. This is called once, before any sentence is scored."""

    def sentence_scores(self, texts: Texts) -> Sequence[float]:
        """Return the score of each sentence."""
        raise TypeError("A metric needs the method sentence_scores, or else statistics.")

    def statistics(self, texts: Texts) -> Statistics:
        """Return a row of numbers for each sentence. The rows' sum decides a text's score."""
        return [(score, 1) for score in self.sentence_scores(texts)]

    def from_totals(self, totals: Sequence[float]) -> float:
        """Return the score of the sentences whose rows add up to `totals`."""
        return totals[0] / totals[1]

    def of_sentence(self, row: Sequence[float]) -> float:
        """Return the score of one sentence by itself."""
        return self.from_totals(row)

    def figures(self, totals: Sequence[float]) -> dict[str, float]:
        """Return any figures to show beside the score."""
        return {}

    def signature(self, texts: Texts) -> str:
        """Say how the score was computed. Without this, the signature lists the settings."""
        return ""
