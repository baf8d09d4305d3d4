"""One call of a public function: its workspace, what was given, and what fills the gaps."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nmt.config.effects import without_effect
from nmt.config.overrides import combine
from nmt.config.presets import PresetLibrary
from nmt.config.resolve import (
    GIVEN,
    CorpusSize,
    Layer,
    Settings,
    for_new_run,
    for_stored_run,
    merge,
)
from nmt.config.settings import Config
from nmt.config.validation import section, settings_of
from nmt.corpus.prepared import Corpus, CorpusMemory, is_prepared, names_files, prepared_names
from nmt.errors import NmtError, suggest
from nmt.model.config import read_model_config
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Reporter
from nmt.registry import load_user_dir, with_part_settings
from nmt.runs.run import Run
from nmt.runs.seen_sentences import count_trained_on
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.outputs import check_output
from nmt.storage.records import DamagedFileError
from nmt.storage.workspace import Workspace
from nmt.storage.written import refuse_to_replace_work
from nmt.text.directions import Direction
from nmt.text.languages import spellings_of
from nmt.text.lines import read_lines

Overrides = Mapping[str, Any]

# Its corpora are clean already, and have their own validation and test sets.
_OF_A_JOIN = {
    **dict.fromkeys(["cleaning.max_words", "cleaning.max_ratio"], None),
    **dict.fromkeys(["cleaning.drop_duplicates", "cleaning.drop_copies"], False),
    **dict.fromkeys(["holdout.valid", "holdout.test"], 0),
    "cleaning.control_characters": "keep",
    "cleaning.compose_accents": False,
}


class Call:
    def __init__(
        self,
        overrides: Overrides | None,
        workdir: Location | None,
        config_dirs: Paths,
        user_dir: Paths,
        reporter: Reporter | None,
    ) -> None:
        self.workspace = Workspace(Path(workdir or os.environ.get("NMT_WORKDIR") or "."))
        self.config_dirs = as_paths(config_dirs)
        for folder in self.config_dirs:
            if not folder.is_dir():
                raise NmtError(f"{folder} is not a folder. Check `config_dirs`.")
        self.reporter = reporter or Reporter()
        self.is_preview = self.reporter.show_settings is not None  # Then nothing need exist yet.
        for folder in as_paths(user_dir):
            load_user_dir(folder)
        # The files that the call reads, and that none of its outputs may replace.
        self.inputs: list[object] = [p for f in as_paths(user_dir) for p in f.glob("*.py")]
        self.inputs += [path for folder in self.config_dirs for path in folder.glob("*/*.yaml")]
        self.given = combine(overrides or {})

    def check_output(self, path: Path) -> None:
        """Beside the usual refusals, this spares the files that any corpus was prepared from."""
        check_output(path, self.inputs)
        for name in prepared_names(self.workspace) if path.is_file() else ():
            with contextlib.suppress(DamagedFileError, OSError):
                if Corpus.at(self.workspace.corpus_folder(name)).is_made_from(path):
                    refuse_to_replace_work(path, f"a file that the corpus {name} was prepared from")

    def for_corpus(self, name: str) -> "Call":
        """In the same workspace, with none of this call's settings."""
        other = copy.copy(self)
        other.given = {"corpus.name": name}
        return other

    def also_given(self, name: str, /, **keywords: Any) -> None:
        """Keywords that stand for settings of the section `name`. None means not given."""
        given = {f"{name}.{key}": value for key, value in keywords.items() if value is not None}
        self.given = combine(self.given, given)

    def uses(self, *prefixes: str) -> None:
        """Say which settings the function reads."""
        unused = [key for key in self.given if not key.startswith(prefixes)]
        if self.config_dirs and "corpus." not in prefixes:
            unused.append("`config_dirs`")
        if unused and not self.is_preview:
            self.reporter.warn(f"This command makes no use of {', '.join(unused)}.")

    def warn_of_idle(self, settings: Settings) -> None:
        """Name what the user chose, here or in a preset, that the other settings leave idle."""
        own = {layer.origin for layer in settings.layers if layer.is_users_preset}
        chosen = [key for key, origin in settings.origins.items() if origin in own]
        idle = without_effect(settings.config, dict.fromkeys([*self.given, *chosen]))
        for warning in [*settings.passed_over, *idle]:
            self.reporter.warn(warning)

    def preview(self, settings: Callable[[], Settings]) -> None:
        if self.reporter.show_settings:
            self.reporter.show_settings(settings())

    def new_settings(self, *parts_of: str, mix: Mapping[str, float] | None = None) -> Settings:
        """Those of a new run. The sections `parts_of` get every setting of the parts they name.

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
            start = _layer_of(Path(init_from))
        return self.with_parts(for_new_run(self.given, folders, remembered, size, start), parts_of)

    def size_of(self, weights: Mapping[str, float]) -> CorpusSize | None:
        """Of the prepared ones among these corpora. A weight above 1 only repeats the same text."""
        names = [name for name in weights if is_prepared(self.workspace.corpus_folder(name))]
        if not (corpora := [Corpus.open(self.workspace, name) for name in names]):
            return None
        pairs = sum(min(weights[each.name], 1) * each.splits.get("train", 0) for each in corpora)
        return CorpusSize(round(pairs), max(each.characters for each in corpora))

    def settings_of(self, run: Run | None, *parts_of: str) -> Settings:
        """The run's, under those that were given."""
        if run is None:
            return self.new_settings(*parts_of)
        return self.with_parts(for_stored_run(run.read_config(), self.given), parts_of)

    def with_parts(self, settings: Settings, parts_of: Sequence[str]) -> Settings:
        # Looking up a model's parts imports torch, so only the sections that matter are checked.
        config, fields = settings.config, settings_of(Config)
        choices = [key for key in self.given if key not in fields or fields[key].metadata["part"]]
        for name in dict.fromkeys([*parts_of, *(key.partition(".")[0] for key in choices)]):
            complete = with_part_settings(
                getattr(config, name), section(self.given, f"{name}.parts")
            )
            if name in parts_of:
                config = dataclasses.replace(config, **{name: complete})
        return dataclasses.replace(settings, config=config)

    def choose_corpus(self) -> None:
        """Settle `corpus.name`: the one given, or else the one last used."""
        name = self.given.get("corpus.name")
        if name is None and (name := self.workspace.last_used("corpus")):
            self.given["corpus.name"] = name
            self.reporter.note(f"Using the corpus {name}.")
        known = {*prepared_names(self.workspace), *PresetLibrary(self.config_dirs).names("corpus")}
        if name is None:
            if self.is_preview:
                return
            raise NmtError(
                "No corpus was used here yet. Run `nmt prepare NAME`, or give `corpus`. "
                f"Known names: {', '.join(sorted(known))}."
            )
        is_there = name in known or is_prepared(self.workspace.corpus_folder(name))
        if not (is_there or names_files(self.given)):
            raise NmtError(
                f"There is no corpus {name}. {suggest(name, known)} For your own files, prepare "
                "it with `source_lang`, `target_lang` and `train`."
            )

    def remember_corpus(self) -> None:
        """Make the corpus the default one, and let the settings given for it hold."""
        name = self.given["corpus.name"]
        CorpusMemory(self.workspace, name).store(self.given, self.config_dirs)
        self.workspace.mark_used("corpus", name)

    def choose_run(self, name: str | None) -> Run | None:
        """The one named, or else the one last trained. None only in a preview."""
        if name is None:
            if not (name := self.workspace.last_used("run")):
                if self.is_preview:
                    return None
                raise NmtError("No run was trained here yet. Train one, or name one with `run`.")
            self.reporter.note(f"Using the run {name}.")
        return Run.open(self.workspace, name)

    def choose_models(self, name: str | None, model: Paths) -> tuple[Run | None, list[Path]]:
        """The folders given, or else a run's model."""
        run, folders = None, as_paths(model)
        if name and folders:
            raise NmtError("Give `run` or `model`, not both.")
        if not folders and (run := self.choose_run(name)):
            folders = [run.model()]
        own = [*map(_layer_of, folders[:1]), Layer(GIVEN, self.given)]
        self.preview(lambda: merge([*self.settings_of(run).layers, *own]))
        return run, folders

    def corpus_of(self, run: Run) -> Corpus:
        config = run.read_config().corpus
        assert config.name
        corpus = Corpus.open(self.workspace, config.name)
        if mismatch := corpus.mismatch(run.folder, config.source_lang, config.target_lang):
            raise NmtError(f"{mismatch} Name the files to translate or to score.")
        return corpus

    def count_trained_on(
        self, run: Run | None, corpus: Corpus, split: str, direction: Direction
    ) -> int:
        """Count the split's pairs of which the run saw a side in training, and warn of any."""
        if run is None:
            return 0
        sources, targets = (list(read_lines(path)) for path in corpus.files(split, *direction))
        tags = [*run.read_config().tags, *filter(None, [corpus.source_tag])]
        count = count_trained_on(run, sources, targets, tags)
        split = f"{direction} {split}" if corpus.is_multilingual else split
        if count is None:
            self.reporter.warn(
                f"The token files of {run.name} are gone or damaged, so it is not known whether it "
                f"was trained on any of the {split} split."
            )
        elif count:
            self.reporter.warn(
                f"{run.name} was trained on {count:,} of the {len(sources):,} pairs of "
                f"the {split} split, or on one of their sides, so its score there is too high."
            )
        return count or 0

    def choose_corpus_for(self, run: Run | None) -> tuple[Run | None, Corpus]:
        """The run comes back only if the corpus is its own."""
        own = run.read_config().corpus.name if run else None
        if run and self.given.get("corpus.name", own) == own:
            return run, self.corpus_of(run)
        self.choose_corpus()
        corpus = Corpus.open(self.workspace, self.given["corpus.name"])
        return None, corpus

    def choose_direction(
        self,
        corpus: Corpus,
        split: str,
        model: Path,
        source_lang: str | None,
        target_lang: str | None,
    ) -> tuple[Direction, ChosenLanguages]:
        """Of a split that the model is to work on: as the corpus has it, and as the model does."""
        languages = ModelLanguages.read(model)
        if corpus.is_multilingual:  # What the model can do may leave only one choice.
            fitting = corpus.directions_with(split, source_lang, target_lang)
            if len(possible := list(filter(languages.translates, fitting))) == 1:
                source_lang, target_lang = possible[0]
        direction = corpus.choose_direction(split, source_lang, target_lang)
        if corpus.is_multilingual or languages.directions or languages.takes_any_direction:
            corpus.require_languages(direction, source_lang, target_lang)
            return direction, languages.choose(*direction, self.reporter)

        # A corpus of one direction, and a model that is bilingual or has OPUS-MT's tags.
        stated = languages.config.source_lang, languages.config.target_lang
        if languages.placement and spellings_of(direction.target, languages.codes):
            if corpus.source_tag not in languages.vocabulary.source.tags:
                target_lang = target_lang or direction.target
        elif mismatch := corpus.mismatch(model, *stated):
            self.reporter.warn(mismatch)
        return direction, languages.choose(source_lang, target_lang, self.reporter)


def _layer_of(model: Path) -> Layer:
    return Layer(f"stored with {model}", read_model_config(model).inherited_settings())
