"""Define the commands `train`, `average` and `runs`."""

import os
import sys
from typing import Any

import click

import nmt
from nmt_cli.options import (
    PATH,
    Invocation,
    command,
    corpora_option,
    make_run_option,
    mirror_option,
    repeatable,
    reverse_option,
    run_option,
    shorthand,
)

COUNT = click.IntRange(min=1)


@click.command()
@corpora_option(
    "The corpus; by default the last one used. Repeat it to join several for a multilingual model."
)
@make_run_option(help="The run to start or continue; by default CORPUS-MODEL.")
@shorthand("--devices", key="train.devices")
@shorthand("--init-from", key="train.init_from", metavar="MODEL")
@shorthand("--lora", key="train.lora_rank", metavar="RANK")
@repeatable(
    "--related",
    metavar="NEW=LANG",
    help="Start a language that the model lacks from one that it has.",
)
@shorthand("--watch", key="train.watch", metavar="CORPUS")
@shorthand("--vocabulary-from", key="train.vocabulary_from", metavar="MODEL")
@shorthand("--max-tokens", key="train.max_tokens")
@click.option("--tokens-per-device", type=COUNT, hidden=True)  # fairseq's options become this one.
@shorthand("--checkpoint-activations", key="train.checkpoint_activations")
@click.option(
    "-m",
    "--multirun",
    is_flag=True,
    help="Sweep: train a run for each combination of values, as in optim.lr=0.005,0.01 seed=1,2.",
)
@click.option(
    "--jobs",
    type=COUNT,
    help="How many of a sweep's runs train at once; by default one for each GPU, or up to 4.",
)
@reverse_option
@mirror_option
@command()
def train(
    call: Invocation, related: tuple[str, ...], multirun: bool, jobs: int | None, **options: Any
) -> None:
    """Train a model, or continue a run from its last checkpoint.

    Stages that are missing run first. Choose presets with model=NAME and recipe=NAME.

    \b
      nmt train +model=transformer_big train.max_steps=50000
      nmt train --init-from google-t5/t5-small --lora 16
      nmt train -m optim.lr=0.005,0.01 seed=1,2
    """
    if multirun:
        _sweep(call, related=_pairs(related), jobs=jobs, **options)
        return
    if jobs:
        raise click.UsageError("--jobs is for a sweep. Add -m, or for one run give --devices.")
    devices = call.common["overrides"].get("train.devices")  # A run does not store this setting.
    again = ["--devices", devices] if devices else []
    try:
        run = call(nmt.train, related=_pairs(related), tune_allocator=True, **options)
    except nmt.Interrupted as interrupted:
        call.next_command("train", "--run", interrupted.run, *again)
        sys.exit(128 + interrupted.signal)
    if run.finished:
        models = [str(folder) for folder in (run.last, run.best) if folder.exists()]
        call.display.note(f"Models: {', '.join(models)}.")
        # A fine-tuned run's best model has been validated, and an average might be worse.
        is_fine_tuned = run.read_config().train.init_from and run.best.exists()
        call.next_command("generate" if is_fine_tuned else "average", "--run", run.name)
    else:
        call.next_command("train", "--run", run.name, *again)


def _sweep(call: Invocation, **options: Any) -> None:
    try:
        runs = call(nmt.sweep, call.grid, **options)
    except nmt.Interrupted as interrupted:
        call.display.note("Run the same command again to continue the sweep.")
        sys.exit(128 + interrupted.signal)
    call.display.write_lines([str(nmt.list_runs([r for r in runs if r.state != "waiting"]))])
    if all(run.state == "finished" for run in runs):
        pattern = os.path.commonprefix([run.name for run in runs]) + "*"  # noqa: RUF071
        call.next_command("runs", pattern, "--plot", "curves.png")
    else:
        call.display.note("Run the same command again to continue the sweep.")


def _pairs(related: tuple[str, ...]) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for new, _, known in (each.partition("=") for each in related):
        if not (new and known) or pairs.setdefault(new, known) != known:
            raise click.UsageError("Give --related once for each new language, as in gsw=de.")
    return pairs or None


@click.command(options_metavar="[OPTIONS] [MODEL]...")
@run_option
@click.option(
    "--last", type=COUNT, help="Average the newest N checkpoints; by default N is train.keep_last."
)
@click.option("--best", type=COUNT, help="Average the N checkpoints that validated best.")
@click.option(
    "-o", "--output", type=PATH, help="The model folder to write; by default the run's average."
)
@command(most_words=None)
def average(call: Invocation, **options: Any) -> None:
    """Average a run's checkpoints, or the listed model folders, into one model."""
    folder = call(nmt.average, call.words, **options)
    if options["output"]:
        call.next_command("generate", "--model", folder)
    elif nmt.Run(folder.parent).read_config().corpus.is_multilingual:
        call.next_command("score", "--run", folder.parent.name, "--split", "all")
    else:
        call.next_command("generate", "--run", folder.parent.name)


@click.command(options_metavar="[OPTIONS] [NAME]...")
@click.option("--json", "as_json", is_flag=True, help="Print the table as JSON.")
@click.option("--plot", type=PATH, help="Draw the learning curves into a .png, .svg or .pdf file.")
@command(most_words=None)
def runs(call: Invocation, as_json: bool, **options: Any) -> None:
    """List runs with their state, best score, tokens, time and the settings in which they differ.

    In a name, * stands for any text. Runs that differ only in their seed also get a mean.
    """
    table = call(nmt.list_runs, call.words, **options)
    if table.runs or as_json:
        call.display.write_lines([table.as_json() if as_json else str(table)])
