"""train and average."""

import sys
from typing import Any

import click

import nmt
from nmt_cli import completion
from nmt_cli.options import (
    PATH,
    Invocation,
    command,
    corpora_option,
    mirror_option,
    reverse_option,
    run_option,
    shorthand,
)

COUNT = click.IntRange(min=1)


@click.command()
@corpora_option(
    "The corpus; by default the last one used. Repeat it to join several for a multilingual model."
)
@click.option(
    "--run",
    metavar="NAME",
    shell_complete=completion.runs,
    help="The run to start or continue; by default CORPUS-MODEL.",
)
@shorthand("--devices", key="train.devices")
@shorthand("--init-from", key="train.init_from", metavar="MODEL")
@shorthand("--lora", key="train.lora_rank", metavar="RANK")
@click.option(
    "--related",
    metavar="NEW=LANG",
    multiple=True,
    help="Start a language that the model lacks from one that it has. May be repeated.",
)
@shorthand("--vocabulary-from", key="train.vocabulary_from", metavar="MODEL")
@shorthand("--max-tokens", key="train.max_tokens")
@shorthand("--checkpoint-activations", key="train.checkpoint_activations")
@reverse_option
@mirror_option
@command()
def train(call: Invocation, related: tuple[str, ...], **options: Any) -> None:
    """Train a model, or continue a run from its last checkpoint.

    Stages that are missing run first. Choose presets with model=NAME and recipe=NAME.

    \b
      nmt train +model=transformer_big train.max_steps=50000
      nmt train --init-from google-t5/t5-small --lora 16
    """
    devices = call.common["overrides"].get("train.devices")  # A run does not remember these.
    again = ["--devices", devices] if devices else []
    try:
        run = nmt.train(related=_pairs(related), tune_allocator=True, **options, **call.common)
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
    from nmt.api.table import split_for_table  # Late, to keep --help quick.

    folder = nmt.average(call.words, **options, **call.common)
    if options["output"]:
        call.next_command("generate", "--model", folder)
    elif split_for_table(folder.parent.name, None, call.common["workdir"]):  # It is multilingual.
        call.next_command("score", "--run", folder.parent.name, "--split", "all")
    else:
        call.next_command("generate", "--run", folder.parent.name)
