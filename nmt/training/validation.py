"""Loss and score on the validation set, shared among the processes."""

import contextlib
import dataclasses
from typing import Literal

import torch

from nmt.config import Config
from nmt.data.binarize import TokenFolder
from nmt.data.codec import Vocabulary
from nmt.data.pairs import Pairs
from nmt.decoding.lines import LineTranslator
from nmt.devices import is_out_of_memory
from nmt.model.transformer import Transformer
from nmt.progress import Silent
from nmt.runs.progress import Validation
from nmt.scoring.metrics import score
from nmt.scoring.result import Score, Text
from nmt.training.batches import Selection, length_limit
from nmt.training.cluster import Cluster
from nmt.training.gradients import Objective

SAMPLES = 3


def validation_pairs(tokens: TokenFolder, config: Config) -> Selection:
    """The pairs that count for the loss. The score has all lines, the over-long ones in parts."""
    pairs = Pairs.joining([tokens.sentences("valid")])
    (fitting,) = pairs.no_longer_than(length_limit(config))
    return Selection(pairs, fitting.astype("int64"))


@dataclasses.dataclass(frozen=True)
class Report:
    result: Validation
    metric: str
    score: Score
    samples: str  # A few translations to look at.

    def __str__(self) -> str:
        result = self.result
        return f"loss {result.loss:.3f}, perplexity {result.perplexity:.2f}, {self.score}"

    def for_log(self) -> dict[str, float]:
        figures = {"loss": self.result.loss, "perplexity": self.result.perplexity}
        figures |= {self.metric: self.result.score} | self.score.figures
        return {f"valid_{name}": value for name, value in figures.items()}


class Validator:
    def __init__(
        self, tokens: TokenFolder, vocabulary: Vocabulary, config: Config, cluster: Cluster
    ) -> None:
        self.vocabulary, self.config, self.cluster = vocabulary, config, cluster
        self.pairs = validation_pairs(tokens, config)
        self.sources, self.references = tokens.validation_text()
        self.metric: Literal["bleu", "brackets"] = "brackets" if config.corpus.treebank else "bleu"

    def validate(self, model: Transformer, step: int, max_tokens: int) -> Report:
        """Always in float32."""
        # Search has shapes of its own, which are not worth compiling for.
        compiled = self.config.train.compile
        with torch.compiler.set_stance("force_eager") if compiled else contextlib.nullcontext():
            model.eval()
            loss, translations = self._loss(model, max_tokens), self._translations(model)
            model.train()
        language = self.config.score.language or self.config.corpus.target_lang
        settings = dataclasses.replace(self.config.score, metrics=[self.metric], language=language)
        texts = Text("translations", translations), [Text("references", self.references)]
        scored = score(*texts, settings, Silent())[self.metric]
        rows = list(zip(self.sources, self.references, translations, strict=True))[:SAMPLES]
        samples = [
            f"  {label:9}  {text[:200]}"
            for row in rows
            for label, text in zip(("source", "reference", "output"), row, strict=True)
        ]
        return Report(Validation(step, loss, scored.score), self.metric, scored, "\n".join(samples))

    def _loss(self, model: Transformer, max_tokens: int) -> float:
        # In float32, batches that fitted in half precision may not.
        while (total := self._own_loss(model, max_tokens)) is None:
            max_tokens //= 2
        return self.cluster.sum(total)[0] / self.pairs.target_tokens

    @torch.no_grad()
    def _own_loss(self, model: Transformer, max_tokens: int) -> torch.Tensor | None:
        """None if memory ran out, and smaller batches are possible."""
        objective = Objective(model, smoothing=0.0, dtype=torch.float32)
        one, total = torch.ones((), device=model.device), torch.zeros(1, device=model.device)
        try:
            for batch in self.pairs.share(self.cluster, max_tokens):
                total += objective(batch, one)[0]
        except (RuntimeError, MemoryError) as error:
            if max_tokens > 1 and is_out_of_memory(error):
                return None
            raise
        return total

    def _translations(self, model: Transformer) -> list[str]:
        rank, size = self.cluster.rank, self.cluster.size
        search = dataclasses.replace(self.config.search, beam=self.config.train.valid_beam, nbest=1)
        translator = LineTranslator([model], self.vocabulary, search, Silent())
        shares = self.cluster.gather(translator.translate(self.sources[rank::size]))
        return [shares[line % size][line // size] for line in range(len(self.sources))]
