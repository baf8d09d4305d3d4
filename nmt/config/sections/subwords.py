"""These settings decide a vocabulary."""

from dataclasses import dataclass
from typing import Literal

from nmt import limits
from nmt.config.validation import setting

# These settings name the user's SentencePiece models.
SUBWORD_FILES = ("subwords.model", "subwords.source_model", "subwords.target_model")

Algorithm = Literal["bpe", "unigram", "char", "none"]


@dataclass(frozen=True)
class SubwordConfig:
    vocab_size: int = setting(8000, "Pieces in each vocabulary.", ge=1, le=limits.PIECES)
    algorithm: Algorithm = setting(
        "bpe",
        "How the subwords are learned. `char` takes single characters, and `none` the pieces or "
        "words that the text has between its spaces.",
    )
    tags: list[str] = setting([], "Strings to keep as one piece, such as `<2de>`.")
    character_coverage: float = setting(
        0.9999, "Share of the text whose characters get pieces. The rest is spelt in bytes.",
        ge=0.98, le=1,
    )  # fmt: skip
    sample_lines: int = setting(2_000_000, "Learn from at most this many lines.", ge=2)
    language_temperature: float = setting(
        5.0,
        "A language's share of those lines is its share of the text to the power 1/T. "
        "1 leaves the shares as they are, and a higher T evens them out.",
        ge=1,
    )
    seed: int = setting(1, "The seed that chooses the lines to learn from.", ge=0)
    parts_of_speech: bool = setting(False, "A parser predicts each word's tag, in place of XX.")
    joint: bool = setting(True, "Learn one vocabulary for both sides, and not one for each.")
    model: str | None = setting(None, "Your SentencePiece model for both sides.", private=True)
    source_model: str | None = setting(None, "The same for the source alone.", private=True)
    target_model: str | None = setting(None, "The same for the target alone.", private=True)

    @property
    def models(self) -> tuple[str | None, str | None]:
        """Return the source's and the target's given model. None means that it is learned."""
        return self.source_model or self.model, self.target_model or self.model

    @property
    def is_joint(self) -> bool:
        source, target = self.models
        return source == target and (self.joint or source is not None)

    @property
    def keeps_cuts(self) -> bool:
        """Return whether a side's text is taken as cut into pieces already."""
        return self.algorithm == "none" and not all(self.models)
