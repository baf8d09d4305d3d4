"""`train` and `average`: from a corpus to model folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nmt.api.call import Call, Overrides
from nmt.api.data import ensure_prepared, prepare_members, turn_round
from nmt.config.resolve import Settings
from nmt.config.settings import Config, TrainConfig
from nmt.config.validation import as_flat, checked
from nmt.corpus.prepared import REVERSED, CorpusMemory, names_files
from nmt.errors import NmtError
from nmt.model.config import CONFIG, WEIGHTS
from nmt.progress import Reporter, Silent
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.records import read_disposable
from nmt.training.run import Run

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
    chosen, settings = plan_run(call, corpus, run, reverse, mirror)
    _say_what_was_picked(call, chosen, settings.config)

    from nmt.training.launch import launch  # Late, as everything that imports torch.

    launch(call.workspace, chosen, settings.config, call.reporter, tune_allocator)
    return chosen


def plan_run(
    call: Call,
    corpus: str | Sequence[str] | None,
    name: str | None,
    reverse: bool,
    mirror: Location | None,
) -> tuple[Run, Settings]:
    """The run and its settings. Its corpus is prepared, and nothing is trained yet."""
    _name_corpus(call, corpus, mirror)
    run, settings = _choose_run(call, name, reverse, mirror)
    call.preview(lambda: settings)
    assert run
    if not run.has_weights:
        _refuse_what_the_model_decides(call, settings.config.train)
    call.warn_of_idle(settings)
    return run, settings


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
) -> tuple[Run | None, Settings]:
    """The run is None only in a preview without any corpus."""
    for key in ("train.init_from", "train.vocabulary_from"):
        if model := call.given.get(key):
            call.given[key] = str(as_model_folder(call, model).absolute())
    if teachers := call.given.get("train.teachers"):
        call.given["train.teachers"] = [str(Path(each).absolute()) for each in teachers]
    run = Run(call.workspace.run_folder(name)) if name is not None else None
    if not (run and run.has_weights):  # Otherwise it knows its corpus.
        call.choose_corpus()
        _refuse_missing_model(call, run)
        if reverse and "corpus.name" in call.given:
            turn_round(call, mirror)
        elif not call.is_preview and (
            run or names_files(call.given) or not _default_run(call).has_weights
        ):
            ensure_prepared(call, mirror)  # Its size picks settings, and may pick the run's name.
            if call.given.get("corpus.join"):  # So that its name alone brings it up to date.
                described = {k: v for k, v in call.given.items() if k.startswith("corpus.")}
                CorpusMemory(call.workspace, call.given["corpus.name"]).store(described, [])
    if not run and "corpus.name" in call.given:
        run = _default_run(call)
        call.reporter.note(f"Using the run {run.name}.")
    stored = run if run and run.has_weights else None
    if reverse and stored and not str(stored.read_config().corpus.name).endswith(REVERSED):
        raise NmtError(f"The run {stored.name} goes the other way. With `reverse`, name another.")
    return run, call.settings_of(stored, *_SECTIONS_WITH_PARTS, reread=True)


def _refuse_missing_model(call: Call, run: Run | None) -> None:
    """A run that goes on no longer needs the model that it started from."""
    model = call.given.get("train.init_from") or call.given.get("train.vocabulary_from")
    if not model or Path(model).exists():
        return
    if not run and "corpus.name" in call.given and _default_run(call).has_weights:
        return
    raise NmtError(
        f"There is no model folder {model}. Name one like runs/NAME/best, or a model on the "
        "Hugging Face Hub with its owner, like google-t5/t5-small."
    )


def _default_run(call: Call) -> Run:
    ending: str | None
    if call.given.get("train.init_from"):
        ending = "lora" if call.given.get("train.lora_rank") else "finetuned"
    else:
        ending = call.given.get("presets.model") or call.new_settings().config.presets.model
    return Run(call.workspace.run_folder(f"{call.given['corpus.name']}-{ending}"))


def as_model_folder(call: Call, model: str) -> Path:
    if (Path(model) / WEIGHTS).exists() and read_disposable(Path(model) / CONFIG):
        return Path(model)

    from nmt.api.exchange import ensure_imported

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
        if config.train.vocabulary_model:
            return
        if any(k.startswith("subwords.") and values[k] != v for k, v in memory.settings.items()):
            call.reporter.note("The run keeps its vocabulary. A new run would get the corpus's.")
    elif memory.corpus and "train" in memory.corpus.splits:
        keys: tuple[str, ...]
        keys = ("subwords.vocab_size", "model.dropout", "train.max_epochs", "train.max_steps")
        if config.train.init_from:
            keys = ("optim.relative_lr", "train.tokens_per_update", *keys[2:], "train.patience")
        elif config.train.vocabulary_from:
            keys = keys[1:]
        shown = " ".join(f"{key}={values[key]}" for key in keys if values[key] is not None)
        model = f"model={config.presets.model} " if config.presets.model else ""
        call.reporter.note(
            f"Settings for {memory.corpus.splits['train']:,} training pairs: "
            f"{model}recipe={config.presets.recipe} {shown}. "
            "Give any of them to change it."
        )
