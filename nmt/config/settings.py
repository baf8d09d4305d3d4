"""Join the sections into one config, and look up what a setting affects.

The defaults are the paper's base model and recipe. The presets in conf/ hold what differs.
"""

from dataclasses import dataclass, field
from typing import Any

from nmt.config.sections.corpus import CleaningConfig, CorpusConfig, HoldoutConfig
from nmt.config.sections.model import Architecture
from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.score import ScoreConfig
from nmt.config.sections.search import SearchConfig
from nmt.config.sections.subwords import SubwordConfig
from nmt.config.sections.train import TrainConfig
from nmt.config.validation import Effect, setting, settings_of

# These sections decide what the token files hold.
DATA_SECTIONS = ("corpus.", "cleaning.", "holdout.", "subwords.")


@dataclass(frozen=True)
class Presets:
    """This section names the presets that the other values came from."""

    model: str | None = setting(None, "The model preset, chosen with `model=NAME`.", fixed=True)
    recipe: str | None = setting(None, "The recipe preset, chosen with `recipe=NAME`.", fixed=True)
    by_size: bool = setting(True, "Choose defaults by the size of the corpus.", fixed=True)


@dataclass(frozen=True)
class Config:
    presets: Presets = field(default_factory=Presets)
    seed: int = setting(
        1, "The seed for the first weights, the data order and dropout.", fixed=True, ge=0
    )
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    holdout: HoldoutConfig = field(default_factory=HoldoutConfig)
    subwords: SubwordConfig = field(default_factory=SubwordConfig)
    model: Architecture = field(default_factory=Architecture)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    score: ScoreConfig = field(default_factory=ScoreConfig)

    @property
    def tags(self) -> list[str]:
        """List the tags that may start a source of the corpus."""
        return list(filter(None, [*self.subwords.tags, self.corpus.source_tag]))


def _declared(key: str, name: str, default: Any) -> Any:
    """Look up an argument of the key's `setting()`. A part's own keys get `default`."""
    found = settings_of(Config).get(key)
    return found.metadata[name] if found else default


def effect_of(key: str, *configs: Config) -> Effect:
    """Tell what a setting affects. The `configs` tell which of the parts are callbacks."""
    if any(key.startswith(config.train.keys_of_callbacks) for config in configs):
        return "operation"
    return _declared(key, "affects", "learning")


def is_private(key: str) -> bool:
    return _declared(key, "private", False)


def is_fixed(key: str) -> bool:
    """Tell whether a setting must stay as it is when a run continues."""
    return key.startswith((*DATA_SECTIONS, "model.")) or _declared(key, "fixed", False)
