"""Loss and BLEU on the validation set, shared among the processes."""

import contextlib
import dataclasses

import torch

from nmt.config import Config
from nmt.data.binarize import TokenFolder
from nmt.data.codec import Vocabulary
from nmt.data.pairs import Pairs
from nmt.decoding.lines import LineTranslator
from nmt.model.transformer import Transformer
from nmt.progress import Silent
from nmt.runs.progress import Validation
from nmt.scoring.metrics import Text, score
from nmt.training.batches import Selection, length_limit
from nmt.training.cluster import Cluster
from nmt.training.gradients import Objective

SAMPLES = 3


def validation_pairs(tokens: TokenFolder, config: Config) -> Selection:
    """The pairs that count for the loss. BLEU has all lines, the over-long ones in parts."""
    pairs = Pairs.joining([tokens.sentences("valid")])
    (fitting,) = pairs.no_longer_than(length_limit(config))
    return Selection(pairs, fitting.astype("int64"))


class Validator:
    def __init__(
        self, tokens: TokenFolder, vocabulary: Vocabulary, config: Config, cluster: Cluster
    ) -> None:
        self.vocabulary, self.config, self.cluster = vocabulary, config, cluster
        self.pairs = validation_pairs(tokens, config)
        self.sources, self.references = tokens.validation_text()

    def validate(self, model: Transformer, step: int, max_tokens: int) -> tuple[Validation, str]:
        """The figures, and a few translations to look at. Always in float32."""
        # Search has shapes of its own, which are not worth compiling for.
        compiled = self.config.train.compile
        with torch.compiler.set_stance("force_eager") if compiled else contextlib.nullcontext():
            model.eval()
            loss, translations = self._loss(model, max_tokens), self._translations(model)
            model.train()
        only_bleu = dataclasses.replace(self.config.score, metrics=["bleu"])
        texts = Text("translations", translations), [Text("references", self.references)]
        bleu = score(*texts, only_bleu, Silent())["bleu"].score
        rows = list(zip(self.sources, self.references, translations, strict=True))[:SAMPLES]
        samples = [
            f"  {label:9}  {text[:200]}"
            for row in rows
            for label, text in zip(("source", "reference", "output"), row, strict=True)
        ]
        return Validation(step, loss, bleu), "\n".join(samples)

    @torch.no_grad()
    def _loss(self, model: Transformer, max_tokens: int) -> float:
        objective = Objective(model, smoothing=0.0, dtype=torch.float32)
        one, total = torch.ones((), device=model.device), torch.zeros(1, device=model.device)
        for batch in self.pairs.share(self.cluster, max_tokens):
            total += objective(batch, one)[0]
        return self.cluster.sum(total)[0] / self.pairs.target_tokens

    def _translations(self, model: Transformer) -> list[str]:
        rank, size = self.cluster.rank, self.cluster.size
        search = dataclasses.replace(self.config.search, beam=self.config.train.valid_beam)
        translator = LineTranslator(model, self.vocabulary, search, Silent())
        shares = self.cluster.gather(translator.translate(self.sources[rank::size]))
        return [shares[line % size][line // size] for line in range(len(self.sources))]
