"""A `Call` holds what all public functions take: a workspace, and the settings that were given."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypedDict

from nmt.api.vocabulary_kind import kind_of_vocabulary
from nmt.config.effects import without_effect
from nmt.config.overrides import combine
from nmt.config.presets import PresetLibrary
from nmt.config.resolve import CorpusSize, Layer, Settings, for_new_run, for_stored_run, merge
from nmt.config.sections.subwords import SUBWORD_FILES
from nmt.config.settings import Config
from nmt.config.validation import Flat, section, settings_of
from nmt.corpus.prepared import (
    REVERSED,
    Corpus,
    CorpusMemory,
    is_prepared,
    names_files,
    prepared_names,
)
from nmt.errors import NmtError, suggest
from nmt.model.folder import ModelFolder
from nmt.progress import Reporter
from nmt.registry import load_user_dir, with_part_settings
from nmt.runs.run import Run
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.outputs import check_output
from nmt.storage.records import DamagedFileError
from nmt.storage.workspace import Workspace
from nmt.storage.written import refuse_to_replace_work

# The corpora of a join are clean already, and have their own validation and test sets.
_OF_A_JOIN = {
    **dict.fromkeys(["cleaning.max_words", "cleaning.max_ratio"], None),
    **dict.fromkeys(["cleaning.drop_duplicates", "cleaning.drop_copies"], False),
    **dict.fromkeys(["holdout.valid", "holdout.test"], 0),
    "cleaning.control_characters": "keep",
    "cleaning.compose_accents": False,
    "cleaning.drop_misaligned": False,
}


class Common(TypedDict, total=False):
    """Every public function takes these keywords, and passes them to `Call.of`."""

    overrides: Mapping[str, Any] | None
    workdir: Location | None
    config_dirs: Paths
    user_dir: Paths
    reporter: Reporter | None


class NothingYetError(NmtError):
    """A call needs a run or a corpus, names none, and the workspace has none to offer."""

    def __init__(self, call: "Call", message: str) -> None:
        super().__init__(message)
        self.call = call


@dataclass(frozen=True)
class Call:
    workspace: Workspace
    given: Flat
    config_dirs: Sequence[Path]
    reporter: Reporter
    inputs: Sequence[object]  # The call reads these files, so none of its outputs may replace one.

    @classmethod
    def of(
        cls,
        *,
        overrides: Mapping[str, Any] | None = None,
        workdir: Location | None = None,
        config_dirs: Paths = (),
        user_dir: Paths = (),
        reporter: Reporter | None = None,
    ) -> Self:
        workspace = Workspace(Path(workdir or os.environ.get("NMT_WORKDIR") or "."))
        inputs: list[Path] = []
        for folder in as_paths(config_dirs):
            if not folder.is_dir():
                raise NmtError(f"{folder} is not a folder. Check `config_dirs`.")
            inputs += folder.glob("*/*.yaml")
        for folder in as_paths(user_dir):
            load_user_dir(folder)
            inputs += folder.glob("*.py")
        given = combine(overrides or {})
        # These paths are remembered, and later calls may come from another folder.
        given |= {key: str(Path(given[key]).absolute()) for key in SUBWORD_FILES if given.get(key)}
        if model := given.get("cleaning.filter_with"):
            given["cleaning.filter_with"] = model_place(model)
        return cls(workspace, given, as_paths(config_dirs), reporter or Reporter(), inputs)

    @classmethod
    def for_search(cls, **keywords: Any) -> Self:
        """Make a call of the `Common` keywords, and take all others as `search.*` settings."""
        call = cls.of(
            **{key: keywords.pop(key) for key in Common.__annotations__ & keywords.keys()}
        )
        return replace(call, given=combine(call.given, {"search": keywords}))

    def with_keywords(self, name: str, /, **keywords: Any) -> Self:
        """Add keywords that stand for settings of the section `name`. None means not given."""
        given = {f"{name}.{key}": value for key, value in keywords.items() if value is not None}
        return replace(self, given=combine(self.given, given))

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        """Put `values` in the place of any that were given."""
        return replace(self, given={**self.given, **values})

    def for_corpus(self, name: str) -> Self:
        """Make a call in the same workspace, with none of this call's settings."""
        return replace(self, given={"corpus.name": name})

    def reading(self, *inputs: object) -> Self:
        return replace(self, inputs=[*self.inputs, *inputs])

    def check_output(self, path: Path) -> None:
        """Refuse an output that would replace an input, or a file that any corpus was made from."""
        check_output(path, self.inputs)
        for name in prepared_names(self.workspace) if path.is_file() else ():
            with contextlib.suppress(DamagedFileError, OSError):
                if Corpus.at(self.workspace.corpus_folder(name)).is_made_from(path):
                    refuse_to_replace_work(path, f"a file that the corpus {name} was prepared from")

    def uses(self, *prefixes: str) -> None:
        """Warn of any given setting that lies outside those that the function reads."""
        unused = [key for key in self.given if not key.startswith(prefixes)]
        if self.config_dirs and "corpus." not in prefixes:
            unused.append("`config_dirs`")
        if unused:
            self.reporter.warn(f"This command makes no use of {', '.join(unused)}.")

    def warn_of_idle(self, settings: Settings) -> None:
        """Name what the user chose, here or in a preset, that the other settings leave idle."""
        own = {layer.origin for layer in settings.layers if layer.is_users_preset}
        chosen = [key for key, origin in settings.origins.items() if origin in own]
        idle = without_effect(settings.config, dict.fromkeys([*self.given, *chosen]))
        for warning in [*settings.passed_over, *idle]:
            self.reporter.warn(warning)

    def new_settings(self, *parts_of: str, mix: Mapping[str, float] | None = None) -> Settings:
        """Decide a new run's settings. The sections in `parts_of` get those of their parts too.

        The corpora of `mix` count for the defaults by size, beside the main one.
        """
        remembered, folders, size, start = {}, self.config_dirs, None, None
        if name := self.given.get("corpus.name"):
            memory = CorpusMemory(self.workspace, name)
            remembered, folders = memory.still_valid(self.given), memory.with_folders(folders)
            if (remembered | self.given).get("corpus.join"):
                remembered = _OF_A_JOIN | remembered
            size = self.size_of({name: 1.0, **(mix or {})})
        if init_from := self.given.get("train.init_from"):
            start = _layer_of(ModelFolder(Path(init_from)))
        kind_of = functools.partial(kind_of_vocabulary, self.workspace)
        settings = for_new_run(self.given, folders, remembered, size, start, kind_of)
        return self.with_parts(settings, parts_of)

    def settings_of(self, run: Run | None, *parts_of: str) -> Settings:
        """Put the given settings over those of `run`, or without one over those of a new run."""
        if run is None:
            return self.new_settings(*parts_of)
        return self.with_parts(for_stored_run(run.read_config(), self.given), parts_of)

    def settings_with(self, run: Run | None, model: ModelFolder) -> Settings:
        """Put a model's stored settings between the run's and the given ones."""
        *stored, given = self.settings_of(run).layers
        return merge([*stored, _layer_of(model), given])

    def with_parts(self, settings: Settings, parts_of: Sequence[str]) -> Settings:
        # Looking up a model's parts imports torch, so only the sections that matter are checked.
        config, fields = settings.config, settings_of(Config)
        choices = [key for key in self.given if key not in fields or fields[key].metadata["part"]]
        names = [*parts_of, *(key.partition(".")[0] for key in choices)]
        if "train" in parts_of and config.train.more_metrics:
            names.append("score")
        for name in dict.fromkeys(names):
            own = getattr(config, name)
            if name == "score" and name not in parts_of:  # Validation's metrics have settings too.
                own = replace(own, metrics=[*own.metrics, *config.train.more_metrics])
            complete = with_part_settings(own, section(self.given, f"{name}.parts"))
            if name in parts_of:
                config = replace(config, **{name: complete})
        return replace(settings, config=config)

    def has_corpus(self, name: str) -> bool:
        return is_prepared(self.workspace.corpus_folder(name))

    def size_of(self, weights: Mapping[str, float]) -> CorpusSize | None:
        """Add up the prepared ones of these corpora. A weight above 1 only repeats their text.

        Text of one language has no pairs, and does not make up for their lack.
        """
        sizes = []
        for name, weight in weights.items():
            # A reverse that is still to be made will be as large as its forward corpus.
            if found := next(filter(self.has_corpus, [name, self.forward_of(name)]), None):
                corpus = Corpus.open(self.workspace, found)
                count = 0 if corpus.is_monolingual else corpus.splits.get("train", 0)
                sizes.append((min(weight, 1) * count, corpus.characters))
        if not sizes:
            return None
        pairs, characters = zip(*sizes, strict=True)
        return CorpusSize(round(sum(pairs)), max(characters))

    def forward_of(self, name: str) -> str:
        """Return the corpus of which `name` is the reverse, or else `name` itself."""
        forward = name.removesuffix(REVERSED)
        return forward if forward and self.has_corpus(forward) else name

    def with_corpus(self) -> Self:
        """Settle on the corpus that is given, or else on the one last used, if there is one."""
        name = self.given.get("corpus.name")
        if name is None:
            if not (name := self.workspace.last_used("corpus")):
                return self
            self.reporter.note(f"Using the corpus {name}.")
        if not (self.has_corpus(name) or names_files(self.given) or name in self._known_corpora()):
            raise NmtError(
                f"There is no corpus {name}. {suggest(name, self._known_corpora())} For your own "
                "files, prepare it with `source_lang`, `target_lang` and `train`."
            )
        return self.with_settings({"corpus.name": name})

    def corpus_name(self) -> str:
        if "corpus.name" not in self.given:
            raise NothingYetError(
                self,
                "No corpus was used here yet. Run `nmt prepare NAME`, or give `corpus`. "
                f"Known names: {', '.join(sorted(self._known_corpora()))}.",
            )
        return str(self.given["corpus.name"])

    def open_corpus(self) -> Corpus:
        return Corpus.open(self.workspace, self.with_corpus().corpus_name())

    def remember_corpus(self) -> None:
        """Make the corpus the default one, and let the settings that were given for it hold."""
        CorpusMemory(self.workspace, self.corpus_name()).store(self.given, self.config_dirs)
        self.workspace.mark_used("corpus", self.corpus_name())

    def open_run(self, name: str | None) -> Run:
        """Open the run that is named, or else the one last trained."""
        if name is None:
            if not (name := self.workspace.last_used("run")):
                raise NothingYetError(
                    self, "No run was trained here yet. Train one, or name one with `run`."
                )
            self.reporter.note(f"Using the run {name}.")
        return Run.open(self.workspace, name)

    def open_models(self, name: str | None, model: Paths) -> tuple[Run | None, list[ModelFolder]]:
        """Open the model folders that are given, or else the model of a run."""
        if not (folders := as_paths(model)):
            run = self.open_run(name)
            return run, [ModelFolder(run.model())]
        if name:
            raise NmtError("Give `run` or `model`, not both.")
        return None, list(map(ModelFolder, folders))

    def corpus_of(self, run: Run) -> Corpus:
        config = run.read_config().corpus
        corpus = Corpus.open(self.workspace, str(config.name))
        if mismatch := corpus.mismatch(run.folder, config.source_lang, config.target_lang):
            raise NmtError(f"{mismatch} Name the files to translate or to score.")
        return corpus

    def _known_corpora(self) -> set[str]:
        return {*prepared_names(self.workspace), *PresetLibrary(self.config_dirs).names("corpus")}


def model_place(model: Location) -> str:
    """Make a model's folder absolute, and leave a name on the Hub as it is."""
    return str(Path(model).absolute() if Path(model).exists() else model)


def _layer_of(model: ModelFolder) -> Layer:
    return Layer(f"stored with {model}", model.config.inherited_settings())
