"""Decide a command's settings from presets, from what was stored, and from what was typed."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from nmt.config import DATA_SECTIONS, Config
from nmt.corpus.prepared import FORMAT_1_SETTINGS, Corpus, is_prepared
from nmt.errors import NmtError
from nmt.model.config import read_model_config
from nmt.runs.run import Run
from nmt.schema import as_flat, build
from nmt.storage import read_record, write_record
from nmt.workspace import Workspace
from nmt_cli.presets import OWN_CORPUS, OWN_TREEBANK, Layer, PresetLibrary, merge

REMEMBERED = "settings.json"
_LANGUAGES = ("corpus.source_lang", "corpus.target_lang")
_CHOICES = ("corpus.name", "corpus.treebank", "presets.model", "presets.recipe")


def names_files(given: Layer) -> bool:
    return any(f"corpus.{key}" in given for key in ("train", "train_source", "wsj", "fairseq"))


class CorpusMemory:
    """What was typed for a corpus earlier: its files, cleaning, subwords and preset folders."""

    def __init__(self, workspace: Workspace | None, name: str | None) -> None:
        self.path = workspace.corpus_folder(name) / REMEMBERED if workspace and name else None
        self.settings: Layer = {}
        self.config_dirs: list[Path] = []
        if self.path and self.path.exists():
            record = read_record(self.path)
            self.settings = record["settings"]
            self.config_dirs = [Path(folder) for folder in record["config_dirs"]]
        self.corpus = None
        if workspace and name and is_prepared(workspace.corpus_folder(name)):
            self.corpus = Corpus.open(workspace, name)
        if (
            self.corpus and self.corpus.began_in_format_1
        ):  # An upgrade must not change its text or runs.
            as_then = {key: value for key, value in FORMAT_1_SETTINGS.items() if value is not None}
            self.settings = as_then | {"presets.by_size": False} | self.settings

    def with_folders(self, given: Sequence[Path]) -> list[Path]:
        return list(dict.fromkeys([*(folder.resolve() for folder in given), *self.config_dirs]))

    def with_settings(self, given: Layer) -> Layer:
        # New training files describe the corpus afresh: an earlier --valid must not linger.
        kept = self.settings
        if names_files(given):
            lasting = () if given.get("corpus.treebank") else _LANGUAGES
            kept = {k: v for k, v in kept.items() if k in lasting or not k.startswith("corpus.")}
        return kept | {key: value for key, value in given.items() if key.startswith(DATA_SECTIONS)}

    def store(self, given: Layer, folders: Sequence[Path]) -> None:
        assert self.path
        settings, config_dirs = self.with_settings(given), self.with_folders(folders)
        if (settings, config_dirs) != (self.settings, self.config_dirs):
            write_record(
                self.path, {"settings": settings, "config_dirs": list(map(str, config_dirs))}
            )


def fresh_config(workspace: Workspace | None, given: Layer, config_dirs: Sequence[Path]) -> Config:
    """Later wins: model, recipe, corpus, what it remembers in `workspace`, the command line."""
    memory = CorpusMemory(workspace, given.get("corpus.name"))
    library = PresetLibrary(memory.with_folders(config_dirs))
    layers = _preset_layers(library, memory.with_settings(given) | given, memory.corpus)
    if init_from := given.get("train.init_from"):
        trained = read_model_config(Path(init_from))
        inherited = {"model": trained.architecture, "search": trained.search}
        layers = [_without(layer, ("model.", "search.")) for layer in layers]
        layers.append(
            {f"{name}.{k}": v for name, s in inherited.items() for k, v in as_flat(s).items()}
        )
    return build(Config, merge([*layers, memory.with_settings(given), given]))


def continued_config(run: Run, given: Layer, config_dirs: Sequence[Path]) -> Config:
    """A run goes on with its stored settings, whatever the built-in presets have become.

    With --config-dir the presets are read again, since the user may have edited theirs.
    """
    stored = run.read_config()
    layers = [as_flat(stored) | {"train.devices": None}]  # The next machine may have others.
    if config_dirs:
        choices = {key: layers[0][key] for key in _CHOICES}
        settled: tuple[str, ...] = (*DATA_SECTIONS, "presets.")
        if stored.train.init_from:
            settled += ("model.", "search.")
        presets = _preset_layers(PresetLibrary(config_dirs), choices, None)
        layers += [_without(layer, settled) for layer in presets]
    return build(Config, merge([*layers, given]))


def default_run_name(workspace: Workspace, given: Layer, config_dirs: Sequence[Path]) -> str:
    if given.get("train.init_from"):
        return f"{given['corpus.name']}-finetuned"
    if not (model := given.get("presets.model")):
        model = fresh_config(workspace, given, config_dirs).presets.model
    return f"{given['corpus.name']}-{model}"


def with_search_of(model: Path, config: Config, given: Layer) -> Config:
    """`config` as it holds for one trained model."""
    trained = read_model_config(model)
    own = dataclasses.replace(config, model=trained.architecture, search=trained.search)
    return build(Config, merge([as_flat(own), given]))


def _preset_layers(library: PresetLibrary, given: Layer, prepared: Corpus | None) -> list[Layer]:
    name = given.get("corpus.name")
    default = library.load("corpus", OWN_TREEBANK if given.get("corpus.treebank") else OWN_CORPUS)
    corpus = library.load("corpus", name) if name and name in library.files("corpus") else default
    sized = None
    if prepared and given.get("presets.by_size", True) and not given.get("train.init_from"):
        sized = corpus.sized(prepared.splits.get("train", 0))
    chosen = default.values | corpus.values | (sized.values if sized else {})
    if given.get("train.init_from"):
        chosen |= {"presets.model": None, "presets.recipe": "finetune"}
    chosen |= given
    model_name, recipe_name = chosen["presets.model"], chosen["presets.recipe"]
    model = library.load("model", model_name) if model_name else None
    models = dict.fromkeys([model.family, model_name] if model else [])
    return [
        model.values if model else {},
        *library.load("recipe", recipe_name).layers(models, recipe_name),
        *corpus.layers(models, recipe_name),
        *(sized.layers(models, recipe_name) if sized else []),
        _room_for_characters(sized.values, prepared) if sized and prepared else {},
        {"presets.model": model_name, "presets.recipe": recipe_name},
    ]


def _room_for_characters(sized: Layer, corpus: Corpus) -> Layer:
    """Chinese has more characters than a small corpus would otherwise get pieces."""
    if (size := sized.get("subwords.vocab_size")) is None:
        return {}
    return {"subwords.vocab_size": max(size, 500 + 2 * (corpus.characters or 0))}


def reversed_settings(workspace: Workspace, corpus: Corpus) -> Layer:
    """It inherits what was typed for the cleaning and subwords of `corpus`."""
    remembered = CorpusMemory(workspace, corpus.name).settings
    if remembered.get("corpus.source_tag"):
        raise NmtError(f"Reversing {corpus.name} would put its source tag into the translations.")
    return _without(remembered, ("corpus.", "presets.")) | corpus.described_backwards()


def _without(layer: Layer, sections: tuple[str, ...]) -> Layer:
    return {key: value for key, value in layer.items() if not key.startswith(sections)}
