"""These settings say how translations are scored."""

from dataclasses import dataclass
from typing import Literal

from nmt.config.validation import PartSettings, setting


@dataclass(frozen=True)
class ScoreConfig:
    metrics: list[str] = setting(["bleu", "chrf"], "The metrics to report.", part="metric")
    parts: PartSettings = setting({}, "A metric's own settings, as `score.parts.NAME.KEY`.")
    tokenize: Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"] = (
        setting("auto", "sacreBLEU's tokeniser. `auto` picks it from the target's script.")
    )
    lowercase: bool = setting(False, "Ignore case in `bleu`, `spbleu` and `chrf`.")
    remove_bpe: bool = setting(False, "First join any pieces that are marked with @@ or ▁.")
    language: str | None = setting(
        None,
        "The translations' language; by default the run's, or the one in the reference's name.",
    )
    test: Literal["bootstrap", "randomisation"] = setting(
        "bootstrap", "Which of sacreBLEU's paired tests compares systems."
    )
    evalb_params: str | None = setting(None, "An EVALB .prm file; null is Collins's settings.")
