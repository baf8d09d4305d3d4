"""Load presets from conf/ and the user's folders with Hydra, and layer them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nmt.config import Config
from nmt.errors import NmtError, suggest
from nmt.schema import check_types, flatten
from nmt.storage import bundled

Layer = dict[str, Any]  # Dotted key -> value.

OWN_CORPUS, OWN_TREEBANK = "_default", "_treebank"  # The presets of corpora that have none.
_LIMITS = ("train.max_steps", "train.max_epochs")


@dataclass(frozen=True)
class Preset:
    values: Layer
    for_model: dict[str, Layer]
    for_recipe: dict[str, Layer]
    family: str | None  # The built-in model that this one is, or extends.
    for_size: dict[int, "Preset"]  # By the fewest training pairs that each is meant for.

    def layers(self, models: Iterable[str | None], recipe: str) -> list[Layer]:
        special = [self.for_model[name] for name in models if name in self.for_model]
        return [self.values, self.for_recipe.get(recipe, {}), *special]

    def sized(self, pairs: int) -> "Preset | None":
        reached = [least for least in self.for_size if least <= pairs]
        return self.for_size[max(reached)] if reached else None


_BUILT_IN: dict[tuple[str, str], Preset] = {}  # Composing is slow, and these never change.


class PresetLibrary:
    def __init__(self, user_folders: Sequence[Path]) -> None:
        """A user's preset hides a built-in one of the same name."""
        self.folders = [folder.resolve() for folder in [*user_folders, bundled("conf")]]

    def files(self, group: str) -> dict[str, Path]:
        return {p.stem: p for f in reversed(self.folders) for p in (f / group).glob("*.yaml")}

    def names(self, group: str) -> list[str]:
        return sorted(name for name in self.files(group) if not name.startswith("_"))

    def load(self, group: str, name: str) -> Preset:
        if len(self.folders) > 1:
            return self._load(group, name)
        if (group, name) not in _BUILT_IN:
            _BUILT_IN[group, name] = self._load(group, name)
        return _BUILT_IN[group, name]

    def _load(self, group: str, name: str) -> Preset:
        if name not in (files := self.files(group)):
            raise NmtError(
                f"There is no {group} preset {name}. {suggest(name, self.names(group))} "
                f"Your own go in DIR/{group}/NAME.yaml, with --config-dir DIR."
            )
        try:
            return _as_preset(group, self._compose(group, files[name]))
        except (NmtError, HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as e:
            detail = " ".join(str(e).partition("Config search path")[0].split())
            raise NmtError(f"{files[name]}: {detail}") from None

    def _compose(self, group: str, file: Path) -> dict[str, Any]:
        # Hydra finds the preset in the primary folder only, and what it extends in any.
        home = file.parents[1]
        others = [f"file://{folder}" for folder in self.folders if folder != home]
        search_path = f"hydra.searchpath={json.dumps(others, ensure_ascii=False)}"
        with initialize_config_dir(str(home), version_base="1.3"):
            try:
                composed = compose(f"{group}/{file.stem}", [search_path])
            except RecursionError:
                raise NmtError("It extends itself. Give it a name of its own.") from None
        values: Any = OmegaConf.to_container(composed, resolve=True)
        if set(values) - {group}:
            raise NmtError("Presets take no `# @package` line. Remove it.")
        return values.get(group) or {}


def _as_preset(group: str, values: dict[str, Any]) -> Preset:
    def checked(nested: Any) -> Layer:
        return check_types(Config, flatten(Config, nested or {}))

    def cases(key: str) -> dict[str, Layer]:
        named = values.pop(key, None) or {}
        if not isinstance(named, dict):
            raise NmtError(f"{key} must map preset names to settings.")
        return {name: checked(settings) for name, settings in named.items()}

    if group == "model":
        family = values.pop("family", None)
        return Preset(checked({"model": values}), {}, {}, family, {})
    for_model, for_recipe = cases("for_model"), cases("for_recipe")
    sizes = values.pop("for_size", None) or {}
    if not isinstance(sizes, dict) or not all(isinstance(v, dict) for v in sizes.values()):
        raise NmtError("for_size must map numbers of training pairs to settings.")
    for_size = {int(least): _as_preset(group, settings) for least, settings in sizes.items()}
    return Preset(checked(values), for_model, for_recipe, None, for_size)


def merge(layers: Iterable[Layer]) -> Layer:
    """Later layers win. One that sets a limit on training replaces earlier limits of both kinds.

    Otherwise `train.max_steps=50000` would still stop at a preset's four epochs.
    """
    merged: Layer = {}
    for layer in layers:
        if any(layer.get(key) is not None for key in _LIMITS):
            merged |= dict.fromkeys(_LIMITS)
        merged |= layer
    return merged
