"""Load presets from conf/ and from the user's folders, with Hydra."""

import contextlib
import functools
import json
import threading
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nmt.config.settings import Config
from nmt.config.validation import Flat, check_each, settings_of
from nmt.errors import NmtError, suggest
from nmt.storage.files import bundled

_HYDRA_LOCK = threading.Lock()
# Each of these settings is one value, unlike a section or `parts`, whose keys are settings.
_MAPPINGS = {
    each.name for each in settings_of(Config).values() if typing.get_origin(each.type) is dict
} - {"parts"}


@dataclass(frozen=True)
class PresetFile:
    """A file has plain values, and others for certain recipes, models, optimizers or sizes."""

    name: str
    origin: str  # Messages name the file like this.
    is_built_in: bool
    values: Flat
    for_recipe: dict[str, "PresetFile"] = field(default_factory=dict)
    for_model: dict[str, "PresetFile"] = field(default_factory=dict)
    for_optimizer: dict[str, "PresetFile"] = field(default_factory=dict)
    for_size: dict[int, "PresetFile"] = field(default_factory=dict)  # Keys are the fewest pairs.
    family: str | None = None  # A model preset is, or extends, this built-in model.


@dataclass(frozen=True)
class Preset:
    composed: PresetFile  # Hydra merges the values of the preset and its ancestors into this.
    files: list[PresetFile]  # These hold the same values by file, the most distant ancestor first.

    @property
    def all_files(self) -> list[PresetFile]:
        """List `composed` under the files, since only it has what comes from outside the group."""
        return [self.composed, *self.files]


class PresetLibrary:
    def __init__(self, user_folders: Sequence[Path]) -> None:
        """A user's preset hides a built-in one of the same name."""
        self.folders = tuple(folder.resolve() for folder in [*user_folders, bundled("conf")])
        self._read = functools.cache(_read)  # A later library sees edits to the user's files.

    def files(self, group: str) -> dict[str, Path]:
        return {p.stem: p for f in reversed(self.folders) for p in (f / group).glob("*.yaml")}

    def names(self, group: str) -> list[str]:
        return sorted(name for name in self.files(group) if not name.startswith("_"))

    def load(self, group: str, name: str) -> Preset:
        if name not in (files := self.files(group)):
            raise NmtError(
                f"There is no {group} preset {name}. {suggest(name, self.names(group))} "
                f"Your own go in DIR/{group}/NAME.yaml, with `config_dirs=DIR`."
            )
        built_in = PresetLibrary([])
        theirs = built_in.files(group)
        # A built-in preset depends on the user's folders only if one of them hides a built-in file.
        if name in theirs and theirs.items() <= files.items():
            return _read_built_in(files[name], built_in.folders)
        return self._read(files[name], self.folders)


def _read(file: Path, folders: tuple[Path, ...]) -> Preset:
    from hydra.errors import HydraException  # Translating need not import Hydra.
    from omegaconf.errors import OmegaConfBaseException

    files = PresetLibrary(folders[:-1]).files(file.parent.name)
    try:
        merged = _compose(file, folders)
        by_file = [
            _as_preset_file(path, _restricted(merged, own)) for path, own in _ancestry(file, files)
        ]
        return Preset(_as_preset_file(file, merged), by_file)
    except (NmtError, HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as e:
        detail = " ".join(str(e).partition("Config search path")[0].split())
        raise NmtError(f"{file}: {detail}") from None


_read_built_in = functools.cache(_read)  # Composing is slow, and these files never change.


def _compose(file: Path, folders: tuple[Path, ...]) -> dict[str, Any]:
    from hydra import compose
    from omegaconf import OmegaConf

    # Hydra finds the preset in the primary folder only, and what it extends in any.
    group, home = file.parent.name, file.parents[1]
    others = [f"file://{folder}" for folder in folders if folder != home]
    search_path = f"hydra.searchpath={json.dumps(others, ensure_ascii=False)}"
    with _own_hydra(home):
        try:
            composed = compose(f"{group}/{file.stem}", [search_path])
        except RecursionError:
            raise NmtError("It extends itself. Give it a name of its own.") from None
    values: Any = OmegaConf.to_container(composed, resolve=True)
    if set(values) - {group}:
        raise NmtError("Presets take no `# @package` line. Remove it.")
    return values.get(group) or {}


@contextlib.contextmanager
def _own_hydra(folder: Path) -> Iterator[None]:
    """Swap Hydra's global state for a while, since nmt's caller may be a Hydra application too."""
    from hydra import initialize_config_dir
    from hydra.core.global_hydra import GlobalHydra
    from hydra.version import VersionBase

    with _HYDRA_LOCK:
        callers_hydra, callers_version = GlobalHydra().hydra, VersionBase().version_base
        GlobalHydra().clear()
        try:
            with initialize_config_dir(str(folder), version_base="1.3"):
                yield
        finally:
            GlobalHydra().hydra, VersionBase().version_base = callers_hydra, callers_version


def _ancestry(path: Path, files: Mapping[str, Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each file of the group that `path` extends, and `path`, with their raw contents."""
    own = yaml.safe_load(path.read_bytes()) or {}
    extended = list(own.pop("defaults", None) or [])
    for entry in extended if "_self_" in extended else [*extended, "_self_"]:
        if entry == "_self_":
            yield path, own
        elif (name := str(entry).removesuffix(".yaml")) in files:
            yield from _ancestry(files[name], files)


def _restricted(merged: Any, own: Any, key: str = "") -> Any:
    """Return the keys that `own` sets, with their merged and interpolated values from `merged`."""
    if key in _MAPPINGS or not (isinstance(merged, dict) and isinstance(own, dict | None)):
        return merged
    return {k: _restricted(merged[k], v, k) for k, v in (own or {}).items() if k in merged}


def _as_preset_file(path: Path, values: Mapping[str, Any], row: str = "") -> PresetFile:
    is_built_in = path.is_relative_to(bundled("conf").resolve())
    origin = f"conf/{path.parent.name}/{path.name}" if is_built_in else str(path)
    make = functools.partial(PresetFile, path.stem, origin + row, is_built_in)
    plain = dict(values)
    if path.parent.name == "model":
        family = plain.pop("family", None)
        return make(check_each(Config, {"model": plain}), family=family)

    def table(key: str, keys: str) -> dict[Any, Any]:
        cases = plain.pop(key, None) or {}
        is_table = isinstance(cases, dict)
        if not is_table or not all(isinstance(case, dict | None) for case in cases.values()):
            raise NmtError(f"{key} must map {keys} to settings.")
        return {name: case or {} for name, case in cases.items()}

    for_recipe, for_model, for_optimizer = (
        {name: _as_preset_file(path, case, row) for name, case in table(key, "names").items()}
        for key in ("for_recipe", "for_model", "for_optimizer")
    )
    for_size = {
        int(least): _as_preset_file(path, case, f", for {int(least):,} pairs or more")
        for least, case in table("for_size", "numbers of training pairs").items()
    }
    return make(check_each(Config, plain), for_recipe, for_model, for_optimizer, for_size)
