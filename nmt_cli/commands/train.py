from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli import completion
from nmt_cli.options import command, corpus_option, mirror_option, reverse_option, shorthand

if TYPE_CHECKING:
    from nmt.config import Config
    from nmt.runs.run import Run
    from nmt_cli.invocation import Invocation


@click.command()
@corpus_option
@click.option(
    "--run",
    "name",
    metavar="NAME",
    shell_complete=completion.runs,
    help="The run; by default CORPUS-MODEL.",
)
@shorthand("--devices", key="train.devices", type=int, help="Processes; by default every GPU.")
@shorthand("--init-from", key="train.init_from", metavar="MODEL", help="Fine-tune this model.")
@shorthand("--max-tokens", key="train.max_tokens", type=int, help="Size of a micro-batch.")
@reverse_option
@mirror_option
@command
def train(call: Invocation, name: str | None, reverse: bool, mirror: str | None) -> None:
    """Train a model, or continue a run from its last checkpoint.

    Stages that are missing run first. Choose presets with model=NAME and recipe=NAME.

    \b
      nmt train +model=transformer_big train.max_steps=50000
    """
    from nmt.schema import section, updated
    from nmt_cli.allocator import keep_freed_memory
    from nmt_cli.settings import CorpusMemory, continued_config

    call.uses("")
    if init_from := call.given.get("train.init_from"):
        call.given["train.init_from"] = str(Path(init_from).absolute())
    run = _choose_run(call, name, reverse, mirror)
    if run and run.has_weights:
        config = continued_config(run, call.given, call.config_dirs)
        chosen = section(CorpusMemory(call.workspace, config.corpus.name).settings, "subwords")
        if updated(config.subwords, chosen) != config.subwords and not config.train.init_from:
            call.display.note(
                "The run keeps its vocabulary. For the corpus's new one, use --run NEW."
            )
    else:
        config = call.fresh_config()
        _say_what_was_picked(call, config)
    call.stop_to_print(config)
    assert run

    from nmt.training.train import train as train_run

    outcome = train_run(call.workspace, run, config, mirror, call.display, keep_freed_memory)
    if outcome.finished:
        models = [str(folder) for folder in (run.last, run.best) if folder.exists()]
        call.display.note(f"Models: {', '.join(models)}.")
        call.next_command("average", "--run", run.name)
    else:
        call.next_command("train", "--run", run.name)
        sys.exit(128 + outcome.signal if outcome.signal else 0)


def _choose_run(
    call: Invocation, name: str | None, reverse: bool, mirror: str | None
) -> Run | None:
    """None only where --print-config is asked for without any corpus."""
    from nmt.runs.run import Run
    from nmt_cli.settings import default_run_name, names_files

    if name and (run := Run(call.workspace.run_folder(name))).has_weights:
        return run  # It knows its corpus.
    call.choose_corpus()
    if reverse and "corpus.name" in call.given:
        call.turn_round(mirror)
    elif names_files(call.given) and not call.print_config:
        call.ensure_prepared(mirror)  # Its size picks the model, and so the run's name.
    if name is None and call.given.get("corpus.name"):
        name = default_run_name(call.workspace, call.given, call.config_dirs)
        call.display.note(f"Using the run {name}.")
    return None if name is None else Run(call.workspace.run_folder(name))


def _say_what_was_picked(call: Invocation, config: Config) -> None:
    from nmt_cli.settings import CorpusMemory

    corpus, train = CorpusMemory(call.workspace, config.corpus.name).corpus, config.train
    if corpus and "train" in corpus.splits and not train.init_from and not call.print_config:
        limits = {"max_epochs": train.max_epochs, "max_steps": train.max_steps}
        length = " ".join(f"train.{key}={value}" for key, value in limits.items() if value)
        call.display.note(
            f"Settings for {corpus.splits['train']:,} training pairs: model={config.presets.model} "
            f"recipe={config.presets.recipe} subwords.vocab_size={config.subwords.vocab_size} "
            f"model.dropout={config.model.dropout} {length}. Give any of them to change it."
        )
