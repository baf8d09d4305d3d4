"""`train` and `average` turn a corpus into model folders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, plan_of, planned
from nmt.api.run_planning import RunRequest, count_pairs
from nmt.config.resolve import Settings
from nmt.config.settings import Config
from nmt.config.validation import as_flat, checked
from nmt.corpus.prepared import CorpusMemory
from nmt.errors import NmtError
from nmt.progress import Silent
from nmt.runs.run import Run
from nmt.storage.files import Location, Paths, as_paths


@planned
def train(
    corpus: str | Sequence[str] | None = None,
    *,
    run: str | None = None,
    init_from: Location | None = None,
    lora: int | None = None,
    related: Mapping[str, str] | None = None,
    devices: int | None = None,
    tokens_per_device: int | None = None,
    reverse: bool = False,
    mirror: Location | None = None,
    tune_allocator: bool = False,
    **common: Unpack[Common],
) -> Plan[Run]:
    """Train a model, or continue a run from its last checkpoint. Missing stages run first.

    Several corpora are joined into one, for a multilingual model.
    `init_from` is a model to fine-tune, in full or with adapters of the rank `lora`. `related`
    maps a language that it lacks to one that it has. `tokens_per_device` sizes an update by the
    number of devices, as fairseq does.
    `overrides` holds settings and presets, as in {"model": "transformer_big", "seed": 2}.
    A signal saves the run and raises `Interrupted`. `tune_allocator` is faster on a CPU, but
    makes this process keep the memory that it frees.
    """
    call = Call.of(**common).with_keywords(
        "train", init_from=init_from, lora_rank=lora, related_languages=related, devices=devices
    )
    request = RunRequest.of(call, corpus, run, reverse, tokens_per_device)

    def carry_out() -> Run:
        chosen, config, record = request.ready(mirror)
        _say_what_was_picked(call, chosen, config)

        from nmt.training.launch import launch  # This import comes late, since it loads torch.

        launch(call.workspace, chosen, config, record, call.reporter, tune_allocator)
        return chosen

    return Plan(request.settings, carry_out)


def resolve_config(
    corpus: str | Sequence[str] | None = None,
    *,
    run: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
) -> Settings:
    """Return the settings that `train` would use, each with its origin. Nothing is written."""
    folders: Common = {"workdir": workdir, "config_dirs": config_dirs, "user_dir": user_dir}
    return plan_of(
        train, corpus, run=run, overrides=overrides, reporter=Silent(), **folders
    ).settings()


@planned
def average(
    models: Paths = (),
    *,
    run: str | None = None,
    last: int | None = None,
    best: int | None = None,
    output: Location | None = None,
    **common: Unpack[Common],
) -> Plan[Path]:
    """Average a run's `last` or `best` checkpoints, or the listed `models`, into one folder."""
    call, folders = Call.of(**common), as_paths(models)
    call.uses(*([] if folders or last or best else ["train.keep_last"]))
    if last is not None and best is not None:
        raise NmtError("Give `last` or `best`, not both.")
    if folders and (run or last or best or not output):
        raise NmtError("Listed folders need `output`, and take no `run`, `last` or `best`.")
    count = checked("`last` or `best`", last if best is None else best, int | None, ge=1)
    chosen = None if folders else call.open_run(run)
    folder = chosen.average if chosen and not output else Path(output or "")

    def carry_out() -> Path:
        from nmt.training.average import average_models, average_run

        if chosen:
            kept = count or call.settings_of(chosen).config.train.keep_last
            average_run(chosen, kept, best is not None, folder, call.reporter)
        else:
            average_models(folders, folder, {}, call.reporter)
        return folder

    return Plan(lambda: call.settings_of(chosen), carry_out)


def _say_what_was_picked(call: Call, run: Run, config: Config) -> None:
    memory, values = CorpusMemory(call.workspace, str(config.corpus.name)), as_flat(config)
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
        if config.model.decoder_layers != config.model.encoder_layers and config.presets.model:
            keys = ("model.decoder_layers", *keys)
        keys += ("train.transforms",) if config.train.transforms else ()
        mixed_by = "train.stages" if config.train.stages else config.train.mix and "train.mix"
        with_mix = f" in an epoch, with {mixed_by}" if mixed_by else ""
        values["train.transforms"] = f"[{','.join(config.train.transforms)}]"
        shown = " ".join(f"{key}={values[key]}" for key in keys if values[key] is not None)
        model = f"model={config.presets.model} " if config.presets.model else ""
        call.reporter.note(
            f"Settings for {count_pairs(call, config):,} training pairs{with_mix}: "
            f"{model}recipe={config.presets.recipe} {shown}. "
            "Give any of them to change it."
        )
