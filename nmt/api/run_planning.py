"""Decide which run a call of `train` means, and with which settings it begins or continues."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from nmt.api.call import Call
from nmt.api.continuing import MODEL_KEYS, as_typed, continued_settings, with_first_command
from nmt.api.data import (
    ensure_prepared,
    prepare_members,
    prepare_reverse,
    with_members,
    with_reverse,
)
from nmt.api.fairseq_update import size_of_update
from nmt.api.pretrained import ensure_imported, model_folder_for
from nmt.config.edits import PresetsAsRead
from nmt.config.resolve import Settings
from nmt.config.sections.train import TrainConfig
from nmt.config.settings import Config
from nmt.config.validation import Flat, checked
from nmt.corpus.prepared import REVERSED, CorpusMemory
from nmt.data.stages import corpus_weights
from nmt.errors import NmtError
from nmt.progress import Silent
from nmt.runs.run import PlannedRun, Run
from nmt.storage.files import Location

SECTIONS_WITH_PARTS = ("model", "optim", "train", "search")


@dataclass(frozen=True)
class RunRequest:
    """A request holds what was asked of one run. Only `ready` writes anything."""

    call: Call
    name: str | None
    reverse: bool
    typed: Flat  # These given settings tell a repeated command from a changed one.
    tokens_per_device: int | None
    is_in_sweep: bool

    @classmethod
    def of(
        cls,
        call: Call,
        corpus: str | Sequence[str] | None,
        name: str | None,
        reverse: bool,
        tokens_per_device: int | None,
        is_in_sweep: bool = False,
    ) -> Self:
        names = list(dict.fromkeys(checked("`corpus`", corpus or [], list[str])))
        joined = names if len(names) > 1 else None  # The corpora a and b become the corpus a+b.
        call = with_members(call.with_keywords("corpus", name="+".join(names) or None, join=joined))
        typed = as_typed(call)
        if teachers := call.given.get("train.teachers"):
            call = call.with_settings(
                {"train.teachers": [str(Path(t).absolute()) for t in teachers]}
            )
        run = None if name is None else Run(call.workspace.run_folder(name))
        if run and not (run.has_weights or reverse):
            call = with_first_command(call, run)
        if not (run and run.has_weights):  # A run that has begun knows its corpus.
            call = call.with_corpus()
        tokens_per_device = checked("`tokens_per_device`", tokens_per_device, int | None, ge=1)
        return cls(call, name, reverse, typed, tokens_per_device, is_in_sweep)

    @functools.cached_property
    def run(self) -> Run | None:
        """Return the run that is named, or else the corpus's default run, if there is a corpus."""
        if self.name is not None:
            return Run(self.call.workspace.run_folder(self.name))
        return _default_run(self.call, self.reverse) if "corpus.name" in self.call.given else None

    def settings(self) -> Settings:
        """Return the settings, as far as they are known before any missing stage has run."""
        return self._decided()[1]

    def ready(self, mirror: Location | None) -> PlannedRun:
        """Import the models and prepare the text that a new run needs, and then plan the run."""
        # The text's size picks the model, and so the default run may be another one afterwards.
        request = self if self.run and self.run.has_weights else self._prepared(mirror)
        run, (call, settings, presets) = request.run, request._decided()
        assert run
        config, record = settings.config, {}
        if not run.has_weights:
            _refuse_what_the_model_decides(call, config.train)
            folders = CorpusMemory(call.workspace, call.corpus_name()).with_folders(
                call.config_dirs
            )
            presets = PresetsAsRead.read(config, folders, count_pairs(call, config))
            record = {"typed": self.typed, "given": call.given}
        else:
            _prepare_additions(call, run, config, mirror)
        if presets:
            record["presets"] = dataclasses.asdict(presets)
        call.warn_of_idle(settings)
        return PlannedRun(run, config, record)

    def _prepared(self, mirror: Location | None) -> Self:
        call = self.call
        prepare_members(call, mirror)
        for key in MODEL_KEYS:
            if model := call.given.get(key):
                ensure_imported(call, model)
        call = _with_model_folders(call, call.given, must_exist=True)
        if self.reverse:
            call = prepare_reverse(call, mirror)
        else:
            ensure_prepared(call, mirror)
            if call.given.get("corpus.join"):  # From now on, its name alone brings it up to date.
                described = {k: v for k, v in call.given.items() if k.startswith("corpus.")}
                CorpusMemory(call.workspace, call.corpus_name()).store(described, [])
        config = call.new_settings().config  # A preset may name a mix or a model too.
        for name in list(corpus_weights(config))[1:]:
            ensure_prepared(call.for_corpus(name).with_corpus(), mirror)
        for model in filter(None, [config.train.init_from, config.train.vocabulary_from]):
            ensure_imported(call, model)
        return replace(self, call=call, reverse=False)

    def _decided(self) -> tuple[Call, Settings, PresetsAsRead | None]:
        """Return the call as it counts, the settings, and any presets that were read again."""
        call, run = self.call, self.run
        if self.tokens_per_device:
            unsized = replace(self, call=replace(call, reporter=Silent()), tokens_per_device=None)
            size = size_of_update(
                self.tokens_per_device, unsized.settings(), self.is_in_sweep, call.reporter
            )
            call = call.with_settings({"train.tokens_per_update": size})
        if run and self.name is None:
            call.reporter.note(f"Using the run {run.name}.")
        if run and run.has_weights:
            call = _with_name_of_reverse(call, run) if self.reverse else call
            # What was typed just as when the run began is no change, whatever it would mean now.
            first = run.read_record()["typed"]
            repeated = [key for key in self.typed if key in first and first[key] == self.typed[key]]
            call = replace(call, given={k: v for k, v in call.given.items() if k not in repeated})
            # A run that continues no longer needs the model that it started from.
            call = _with_model_folders(call, call.given, must_exist=False)
            settings, presets = continued_settings(call, run)
            return call, call.with_parts(settings, SECTIONS_WITH_PARTS), presets
        call = _with_model_folders(call, call.given, must_exist=True)
        if self.reverse and "corpus.name" in call.given:
            call = with_reverse(call)
        # A model that a preset names counts as if the command had named it.
        call = _with_model_folders(call, call.new_settings().values, must_exist=True)
        return call, _settings_for_all_text(call, *SECTIONS_WITH_PARTS), None


def count_pairs(call: Call, config: Config) -> int:
    size = call.size_of(corpus_weights(config))
    return size.pairs if size else 0


def _prepare_additions(call: Call, run: Run, config: Config, mirror: Location | None) -> None:
    """Bring the corpora up to date that a run which continues has not had so far."""
    had = [*corpus_weights(run.read_config()), *(c["name"] for c in run.read_record()["corpora"])]
    for name in corpus_weights(config):
        if name not in (*had, config.corpus.name):
            ensure_prepared(call.for_corpus(name).with_corpus(), mirror)


def _with_model_folders(call: Call, values: Flat, must_exist: bool) -> Call:
    """Give the call the absolute folder of each model that `values` name."""
    found = {k: model_folder_for(call, values[k], must_exist) for k in MODEL_KEYS if values.get(k)}
    return call.with_settings({key: str(folder.absolute()) for key, folder in found.items()})


def _settings_for_all_text(call: Call, *parts_of: str) -> Settings:
    """Decide the settings for the size of the whole mix, which a preset may be the one to name."""
    settings = call.new_settings(*parts_of)
    train, mix = settings.config.train, corpus_weights(settings.config)
    return call.new_settings(*parts_of, mix=mix) if train.mix or train.stages else settings


def _with_name_of_reverse(call: Call, run: Run) -> Call:
    own = str(run.read_config().corpus.name)
    if not own.endswith(REVERSED):
        raise NmtError(f"The run {run.name} goes the other way. With `reverse`, name another.")
    names_forward = call.given.get("corpus.name") == own.removesuffix(REVERSED)
    return call.with_settings({"corpus.name": own}) if names_forward else call


def _default_run(call: Call, reverse: bool) -> Run:
    """Name the run after its corpus and its model."""
    corpus = call.forward_of(call.corpus_name()) + REVERSED if reverse else call.corpus_name()

    def named(ending: str | None) -> Run:
        return Run(call.workspace.run_folder(f"{corpus}-{ending}"))

    if call.given.get("train.init_from"):
        return named("lora" if call.given.get("train.lora_rank") else "finetuned")
    if model := call.given.get("presets.model"):
        return named(model)
    own = call.with_settings({"corpus.name": corpus})
    alone = own.new_settings().config
    run = named(alone.presets.model)
    # The run may have begun when its mix was smaller.
    mix = corpus_weights(alone)
    if mix == {corpus: 1.0} or (run.has_weights and corpus_weights(run.read_config()) == mix):
        return run
    return named(_settings_for_all_text(own).config.presets.model)


def _refuse_what_the_model_decides(call: Call, config: TrainConfig) -> None:
    if config.lora_rank and not config.init_from:
        raise NmtError("`lora` adapts a trained model. Name one with `init_from`.")
    decided = ("subwords.", "presets.model") if config.init_from else ("subwords.",)
    given = [key for key in call.given if key.startswith(decided)]
    if given and config.vocabulary_model:
        option = "init_from" if config.init_from else "train.vocabulary_from"
        what = "the architecture and the subwords" if config.init_from else "the subwords"
        raise NmtError(
            f"{given[0].replace('presets.model', 'model=NAME')} cannot go with `{option}`: "
            f"{what} are those of {config.vocabulary_model}. Leave one of the two out."
        )
