"""These settings say how translations are found."""

from dataclasses import dataclass
from typing import Any, Literal

from nmt import limits
from nmt.config.validation import PartSettings, setting
from nmt.errors import NmtError

OF_SAMPLING = ("temperature", "top_k", "top_p", "epsilon", "seed")  # These keys steer sampling.


@dataclass(frozen=True)
class SearchConfig:
    beam: int = setting(
        4, "Hypotheses kept for each sentence. 1 is greedy search.", ge=1, le=limits.HYPOTHESES
    )
    lenpen: float = setting(
        0.6, "The length penalty. A larger one gives longer output.", ge=-10, le=10
    )
    length_penalty: Literal["gnmt", "power"] = setting(
        "gnmt", "Divide scores by ((5 + n) / 6)^lenpen, as the paper does, or by n^lenpen."
    )
    stop: Literal["bound", "first", "estimate"] = setting(
        "bound",
        "Stop when no live beam can win; or once `beam` hypotheses have finished, as fairseq does; "
        "or once they all beat the best live beam's present score, as transformers does.",
    )
    max_len_a: float = setting(1.0, "The a of the limit on output, a * input + b tokens.", ge=0)
    max_len_b: int = setting(50, "The b of the limit on output, a * input + b tokens.", ge=1)
    min_len: int = setting(
        1, "The fewest tokens of a sentence's translation.", ge=1, le=limits.POSITIONS
    )
    max_input_tokens: int = setting(250, "Translate longer lines in parts.", ge=6)
    batch_size: int | None = setting(
        None, "Sentences searched together; by default as suits the device and the model.", ge=1
    )
    max_tokens: int | None = setting(
        None,
        "Source tokens searched together, with padding; by default 4,096, or what fits on a GPU.",
        ge=1,
    )
    nbest: int = setting(
        1, "Translations, or samples, to give for each line.", ge=1, le=limits.HYPOTHESES
    )
    diverse_beam_groups: int = setting(
        1,
        "Divide the beam into this many groups, which avoid each other's tokens.",
        ge=1,
        le=limits.HYPOTHESES,
    )
    diverse_beam_strength: float = setting(
        0.5, "What a group pays for a token that an earlier group has, in nats.", ge=0, le=1000
    )
    sampling: bool = setting(False, "Draw translations at random, in place of beam search.")
    temperature: float = setting(
        1.0, "In sampling, a lower temperature favours likely tokens.", gt=0
    )
    top_k: int | None = setting(None, "Sample among this many of the likeliest tokens.", ge=1)
    top_p: float | None = setting(
        None, "Sample among the fewest tokens that have this much probability.", gt=0, le=1
    )
    epsilon: float | None = setting(
        None, "Sample among the tokens that have at least this probability.", ge=0, lt=1
    )
    seed: int = setting(1, "The seed for sampling.", ge=0)
    mbr: int | None = setting(
        None,
        "Of this many candidates, from the beam or sampled, give the one most like the others.",
        ge=2,
        le=limits.HYPOTHESES,
    )
    mbr_beta: float = setting(
        1.0, "The weight of recall in MBR's chrF. A larger one gives longer output.", gt=0, le=10
    )
    mbr_metric: str = setting("chrf", "The metric by which MBR compares its candidates.")
    rerank: list[str] = setting(
        [], "Order the beam's translations by these model folders and reference-free metrics."
    )
    rerank_weights: list[float] = setting([], "A weight for each of `search.rerank`; by default 1.")
    own_weight: float = setting(0.0, "The weight of the search's own score in reranking.", ge=0)
    metric_settings: dict[str, dict[str, Any]] = setting(
        {}, "The settings of MBR's or reranking's metrics, such as `{comet:{model:FOLDER}}`."
    )
    prefix: str | None = setting(None, "Text that every translation starts with.")
    no_repeat_ngram: int | None = setting(
        None, "Let no run of this many tokens come twice in a translation.", ge=1
    )
    banned_words: list[str] = setting([], "Whole words or phrases that no translation may have.")
    processors: list[str] = setting(
        [], "Plug-ins that change the scores of each step, in this order.", part="processor"
    )
    parts: PartSettings = setting({}, "A processor's own settings, as `search.parts.NAME.KEY`.")
    glossary_beam: int = setting(
        10,
        "The least beam for a line whose first translation lacks a glossary term.",
        ge=1,
        le=limits.HYPOTHESES,
    )
    split_sentences: bool | None = setting(
        None,
        "Translate each line sentence by sentence. By default only test sets, fairseq's format and "
        "models that learned from paragraphs keep lines whole.",
    )
    well_formed: bool = setting(
        False, "Let a parser write only well-formed trees over exactly the input's words."
    )
    shortlist: bool = setting(
        False, "Compute the logits of only those pieces that the source makes likely."
    )

    def __post_init__(self) -> None:
        for number, word in enumerate(self.banned_words, 1):
            if not any(c.isprintable() and c != " " for c in word):
                raise NmtError(f"Entry {number} of `search.banned_words` is blank. Leave it out.")
            if len(word) > limits.TERM_CHARACTERS:
                raise NmtError(
                    f"Entry {number} of `search.banned_words` has over "
                    f"{limits.TERM_CHARACTERS:,} characters. Shorten it."
                )

    @property
    def is_reranked(self) -> bool:
        """Tell whether a metric or a model orders the candidates. MBR by chrF has its own route."""
        return self.mbr_metric != "chrf" if self.mbr else bool(self.rerank) and self.beam > 1

    @property
    def reports_samples(self) -> bool:
        """Tell whether the translations are samples as they were drawn, and so have no ranks."""
        return self.sampling and not (self.mbr or self.is_reranked)

    @property
    def draws_samples(self) -> bool:
        if self.sampling or self.mbr is None:
            return self.sampling
        return any(getattr(self, key) != getattr(SearchConfig, key) for key in OF_SAMPLING)
