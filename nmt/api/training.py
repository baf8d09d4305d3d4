"""`train` and `average`: from a corpus to model folders."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nmt.api.call import Call, Overrides
from nmt.api.continuing import (
    MODEL_KEYS,
    as_typed,
    continued_settings,
    drop_repeated,
    recall_first_command,
)
from nmt.api.data import (
    ensure_named_prepared,
    ensure_prepared,
    forward_name,
    prepare_members,
    reverse_corpus,
)
from nmt.config.edits import PresetsAsRead
from nmt.config.resolve import Settings
from nmt.config.settings import Config, TrainConfig
from nmt.config.validation import as_flat, checked
from nmt.corpus.prepared import REVERSED, CorpusMemory
from nmt.errors import NmtError
from nmt.model.config import CONFIG, WEIGHTS
from nmt.progress import Reporter, Silent
from nmt.runs.run import Run
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.records import read_disposable

_SECTIONS_WITH_PARTS = ("model", "optim", "train")


def train(
    corpus: str | Sequence[str] | None = None,
    *,
    run: str | None = None,
    init_from: Location | None = None,
    lora: int | None = None,
    related: Mapping[str, str] | None = None,
    devices: int | None = None,
    reverse: bool = False,
    mirror: Location | None = None,
    tune_allocator: bool = False,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Run:
    """Train a model, or continue a run from its last checkpoint. Missing stages run first.

    Several corpora are joined into one, for a multilingual model.
    `init_from` is a model to fine-tune, in full or with adapters of the rank `lora`. `related`
    maps a language that it lacks to one that it has.
    `overrides` holds settings and presets, as in {"model": "transformer_big", "seed": 2}.
    A signal saves the run and raises `Interrupted`. `tune_allocator` is faster on a CPU, but
    makes this process keep the memory that it frees.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given(
        "train", init_from=init_from, lora_rank=lora, related_languages=related, devices=devices
    )
    chosen, settings, record = plan_run(call, corpus, run, reverse, mirror)
    _say_what_was_picked(call, chosen, settings.config)

    from nmt.training.launch import launch  # Late, as everything that imports torch.

    launch(call.workspace, chosen, settings.config, record, call.reporter, tune_allocator)
    return chosen


def plan_run(
    call: Call,
    corpus: str | Sequence[str] | None,
    name: str | None,
    reverse: bool,
    mirror: Location | None,
) -> tuple[Run, Settings, dict[str, Any]]:
    """The run, its settings, and what it is to record of how they came about.

    Its corpora are prepared, and nothing is trained yet.
    """
    _name_corpus(call, corpus, mirror)
    run, settings, record = _choose_run(call, name, reverse, mirror)
    call.preview(lambda: settings)
    assert run
    if not run.has_weights:
        _refuse_what_the_model_decides(call, settings.config.train)
    call.warn_of_idle(settings)
    return run, settings, record


def resolve_config(
    corpus: str | Sequence[str] | None = None,
    *,
    run: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
) -> Settings:
    """The settings that `train` would use, and where each comes from. Nothing is written."""
    call = Call(overrides, workdir, config_dirs, user_dir, Silent())
    call.is_preview = True
    _name_corpus(call, corpus, None)
    return _choose_run(call, run, False, None)[1]


def average(
    models: Paths = (),
    *,
    run: str | None = None,
    last: int | None = None,
    best: int | None = None,
    output: Location | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Path:
    """Average a run's `last` or `best` checkpoints, or the listed `models`, into one folder."""
    call, folders = Call(overrides, workdir, config_dirs, user_dir, reporter), as_paths(models)
    call.uses(*([] if folders or last or best else ["train.keep_last"]))
    if last is not None and best is not None:
        raise NmtError("Give `last` or `best`, not both.")
    if folders and (run or last or best or not output):
        raise NmtError("Listed folders need `output`, and take no `run`, `last` or `best`.")
    chosen = None if folders else call.choose_run(run)
    call.preview(lambda: call.settings_of(chosen))

    from nmt.training.average import average_models, average_run

    if not chosen:
        assert output
        average_models(folders, Path(output), {}, call.reporter)
        return Path(output)
    count = last if best is None else best
    if count is None:
        count = call.settings_of(chosen).config.train.keep_last
    count = checked("`last` or `best`", count, int, ge=1)
    folder = Path(output or chosen.average)
    average_run(chosen, count, best is not None, folder, call.reporter)
    return folder


def _name_corpus(call: Call, corpus: str | Sequence[str] | None, mirror: Location | None) -> None:
    """The corpora a and b become the corpus a+b."""
    names = list(dict.fromkeys(checked("`corpus`", corpus or [], list[str])))
    call.also_given("corpus", name="+".join(names) or None)
    if names[1:]:
        call.also_given("corpus", join=names)
    if call.given.get("corpus.join") and "corpus.name" in call.given:
        prepare_members(call, mirror)


def _choose_run(
    call: Call, name: str | None, reverse: bool, mirror: Location | None
) -> tuple[Run | None, Settings, dict[str, Any]]:
    """The run is None only in a preview without any corpus. The record is for its run.json."""
    typed = as_typed(call)
    if teachers := call.given.get("train.teachers"):
        call.given["train.teachers"] = [str(Path(each).absolute()) for each in teachers]
    run = Run(call.workspace.run_folder(name)) if name is not None else None
    if run and not (run.has_weights or reverse):
        recall_first_command(call, run)
    if not (run and run.has_weights):  # Otherwise it knows its corpus.
        call.choose_corpus()
    is_unnamed = not run and "corpus.name" in call.given
    run = _default_run(call, reverse) if is_unnamed else run
    if not (run and run.has_weights):
        _find_models(call, must_exist=True)
        _prepare_text(call, reverse, mirror)
        # The text's size is only known now. It picks the model, and so the run's name.
        run = _default_run(call, reverse) if is_unnamed else run
    if run and is_unnamed:
        call.reporter.note(f"Using the run {run.name}.")

    if run and run.has_weights:
        if reverse:
            _name_the_reverse(call, run)
        drop_repeated(call, run, typed)
        _find_models(call, must_exist=False)  # A run that goes on no longer needs its start.
        settings, presets = continued_settings(call, run)
        record = {"presets": dataclasses.asdict(presets)} if presets else {}
        return run, call.with_parts(settings, _SECTIONS_WITH_PARTS), record
    _find_models_of_presets(call)
    settings = _settings_for_all_text(call, *_SECTIONS_WITH_PARTS)
    if call.is_preview:
        return run, settings, {}
    config = settings.config
    folders = CorpusMemory(call.workspace, call.given["corpus.name"]).with_folders(call.config_dirs)
    presets = PresetsAsRead.read(config, folders, _count_pairs(call, config))
    record = {"typed": typed, "given": call.given, "presets": dataclasses.asdict(presets)}
    return run, settings, record


def _find_models(call: Call, must_exist: bool) -> None:
    for key in MODEL_KEYS:
        if model := call.given.get(key):
            folder = call.given[key] = str(as_model_folder(call, model).absolute())
            if must_exist and not Path(folder).exists():
                raise NmtError(
                    f"There is no model folder {folder}. Name one like runs/NAME/best, or a model "
                    "on the Hugging Face Hub with its owner, like google-t5/t5-small."
                )


def _find_models_of_presets(call: Call) -> None:
    """A model that a preset names to start from counts as if the command had named it."""
    values = call.new_settings().values
    call.given |= {key: values[key] for key in MODEL_KEYS if values[key]}
    _find_models(call, must_exist=True)


def _prepare_text(call: Call, reverse: bool, mirror: Location | None) -> None:
    """Bring all corpora of a new run up to date."""
    if reverse and "corpus.name" in call.given:
        reverse_corpus(call, mirror)
    elif not call.is_preview:
        ensure_prepared(call, mirror)
        if call.given.get("corpus.join"):  # So that its name alone brings it up to date.
            described = {k: v for k, v in call.given.items() if k.startswith("corpus.")}
            CorpusMemory(call.workspace, call.given["corpus.name"]).store(described, [])
    if not call.is_preview:
        for name in call.new_settings().config.train.mix.keys() - {call.given["corpus.name"]}:
            ensure_named_prepared(call, name, mirror)


def _settings_for_all_text(call: Call, *parts_of: str) -> Settings:
    """A preset may hold `train.mix` too, so it is known only once the settings have been read."""
    settings = call.new_settings(*parts_of)
    mix = settings.config.train.mix
    return call.new_settings(*parts_of, mix=mix) if mix else settings


def _count_pairs(call: Call, config: Config) -> int:
    size = call.size_of({str(config.corpus.name): 1.0} | config.train.mix)
    return size.pairs if size else 0


def _name_the_reverse(call: Call, run: Run) -> None:
    own = str(run.read_config().corpus.name)
    if not own.endswith(REVERSED):
        raise NmtError(f"The run {run.name} goes the other way. With `reverse`, name another.")
    if call.given.get("corpus.name") == own.removesuffix(REVERSED):
        call.given["corpus.name"] = own


def _default_run(call: Call, reverse: bool) -> Run:
    """It is named after its corpus and its model."""
    corpus = forward_name(call) + REVERSED if reverse else call.given["corpus.name"]

    def named(ending: str | None) -> Run:
        return Run(call.workspace.run_folder(f"{corpus}-{ending}"))

    if call.given.get("train.init_from"):
        return named("lora" if call.given.get("train.lora_rank") else "finetuned")
    if model := call.given.get("presets.model"):
        return named(model)
    own = call.for_corpus(corpus)
    own.given = call.given | own.given
    alone = own.new_settings().config
    run = named(alone.presets.model)
    # The run may have begun when its mix was smaller.
    if not alone.train.mix or (run.has_weights and run.read_config().train.mix == alone.train.mix):
        return run
    return named(_settings_for_all_text(own).config.presets.model)


def as_model_folder(call: Call, model: str) -> Path:
    if (Path(model) / WEIGHTS).exists() and read_disposable(Path(model) / CONFIG):
        return Path(model)

    from nmt.api.import_export import ensure_imported

    return ensure_imported(call, model)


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


def _say_what_was_picked(call: Call, run: Run, config: Config) -> None:
    assert config.corpus.name
    memory, values = CorpusMemory(call.workspace, config.corpus.name), as_flat(config)
    if run.has_weights:
        if memory.corpus and (changed := memory.corpus.changed_inputs("train")):
            call.reporter.note(
                f"{changed[0]} has changed, but the run keeps the text that it began with. A new "
                "`run` would get the new text."
            )
        if config.train.vocabulary_model:
            return
        if any(k.startswith("subwords.") and values[k] != v for k, v in memory.settings.items()):
            call.reporter.note("The run keeps its vocabulary. A new run would get the corpus's.")
    elif memory.corpus and "train" in memory.corpus.splits:
        keys: tuple[str, ...]
        keys = ("subwords.vocab_size", "model.dropout", "train.max_epochs", "train.max_steps")
        if config.train.init_from:
            rate = "optim.relative_lr" if config.optim.relative_lr else "optim.name"
            keys = (rate, "train.tokens_per_update", *keys[2:], "train.patience")
        elif config.train.vocabulary_from:
            keys = keys[1:]
        shown = " ".join(f"{key}={values[key]}" for key in keys if values[key] is not None)
        with_mix = " in an epoch, with train.mix" if config.train.mix else ""
        model = f"model={config.presets.model} " if config.presets.model else ""
        call.reporter.note(
            f"Settings for {_count_pairs(call, config):,} training pairs{with_mix}: "
            f"{model}recipe={config.presets.recipe} {shown}. "
            "Give any of them to change it."
        )
