"""Loss and score on the validation set, shared among the processes."""

import dataclasses

import torch

from nmt.config.settings import Config
from nmt.data.binarize import TokenFolder
from nmt.data.token_files import Pairs
from nmt.inference.options import Options
from nmt.inference.segments import cut_into_chunks
from nmt.inference.translator import Translator
from nmt.model.devices import with_shrinking
from nmt.model.transformer import Transformer
from nmt.progress import Silent
from nmt.scoring.comparison import score_quietly
from nmt.scoring.metrics import Score
from nmt.search.decoder import Decoder
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import GlobalBatch, length_limit
from nmt.training.checkpoints import Validation
from nmt.training.distributed import DistributedContext
from nmt.training.fused_loss import negative_log_likelihood

SAMPLES = 3


def validation_pairs(tokens: TokenFolder, config: Config) -> GlobalBatch:
    """The pairs that count for the loss. The score has all lines, the over-long ones in parts."""
    pairs = Pairs.joining([tokens.sentences("valid")])
    (fitting,) = pairs.no_longer_than(length_limit(config))
    return GlobalBatch(pairs, fitting.astype("int64"))


@dataclasses.dataclass(frozen=True)
class ValidationReport:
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
        self,
        tokens: TokenFolder,
        vocabulary: Vocabulary,
        config: Config,
        distributed: DistributedContext,
    ) -> None:
        self.vocabulary, self.config, self.distributed = vocabulary, config, distributed
        self.pairs = validation_pairs(tokens, config)
        self.sources, self.references = tokens.validation_text()
        self.metric = "brackets" if config.corpus.treebank else "bleu"

    def validate(self, model: Transformer, step: int, max_tokens: int) -> ValidationReport:
        """Always with float32 weights."""
        model.eval()
        loss, translations = self._loss(model, max_tokens), self._translations(model)
        model.train()
        language = self.config.score.language or self.config.corpus.target_lang
        settings = dataclasses.replace(self.config.score, metrics=[self.metric], language=language)
        scored = score_quietly(translations, self.references, settings)
        rows = list(zip(self.sources, self.references, translations, strict=True))[:SAMPLES]
        samples = [
            f"  {label:9}  {text[:200]}"
            for row in rows
            for label, text in zip(("source", "reference", "output"), row, strict=True)
        ]
        return ValidationReport(
            Validation(step, loss, scored.score), self.metric, scored, "\n".join(samples)
        )

    @torch.no_grad()
    def _loss(self, model: Transformer, max_tokens: int) -> float:
        """The negative log-likelihood a token, whatever the criterion."""
        output = model.output_weight, model.output_bias

        def own_sum(max_tokens: int) -> torch.Tensor:
            parts = self.pairs.micro_batches(self.distributed, max_tokens)
            batches = (part.on(model.device) for part in parts)
            sums = (negative_log_likelihood(model(*each), *output, each.target) for each in batches)
            return sum(sums, start=torch.zeros((), device=model.device))

        # In float32, batches that fitted in half precision may not.
        nll, _ = with_shrinking(own_sum, max_tokens)
        return self.distributed.all_reduce_sums({"nll": nll})["nll"] / self.pairs.target_tokens

    def _translations(self, model: Transformer) -> list[str]:
        rank, size = self.distributed.rank, self.distributed.size
        search = dataclasses.replace(self.config.search, beam=self.config.train.valid_beam, nbest=1)
        translator = Translator(Decoder.fastest([model], Silent()), self.vocabulary, Silent())
        own: list[str] = []
        for chunk in cut_into_chunks([self.sources[rank::size]], len(self.sources)):
            own += [best.text for best, *_ in translator.translate_chunk(chunk, Options(search))]
        shares = self.distributed.gather(own)
        return [shares[line % size][line // size] for line in range(len(self.sources))]
