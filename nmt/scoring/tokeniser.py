"""Pick sacreBLEU's tokeniser. Its default splits at spaces, which some languages do not have."""

import re
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU

from nmt.compression import without_compression
from nmt.config import ScoreConfig
from nmt.corpus.cleaning import count_words
from nmt.errors import NmtError
from nmt.languages import language_of
from nmt.progress import Reporter
from nmt.scoring.result import Text

# The first three are sacreBLEU's own choices.
_BY_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", "yue": "zh"} | dict.fromkeys(
    ["th", "lo", "km", "my", "bo", "dz"], "char"
)


def pick_tokeniser(config: ScoreConfig, reference: Text, reporter: Reporter) -> Any:
    name: str = config.tokenize
    if name == "auto":
        name = _BY_LANGUAGE.get(language_of(config.language or ""), "13a")
    sample = " ".join(reference.lines[:100])
    if name == "13a" and count_words(sample) > 2 * len(sample.split()):
        reporter.warn(
            f"{reference.name} has few spaces, so BLEU on its words means little. Name the "
            "language with --target-lang, and leave score.tokenize at auto."
        )
    if name.endswith("mecab"):
        try:
            BLEU(tokenize=name)
        except RuntimeError:
            lack = f"The tokeniser {name} needs: pip install 'sacrebleu[{name[:2]}]'"
            if config.tokenize != "auto":
                raise NmtError(lack) from None
            reporter.warn(f"BLEU is on characters. {lack}")
            return "char"
    return name


def language_in_name(path: Path) -> str | None:
    ending = re.search(r"\.([a-z]{2}([-_][A-Za-z]{2,4})?)(\.txt)?$", without_compression(path.name))
    return ending[1] if ending else None
