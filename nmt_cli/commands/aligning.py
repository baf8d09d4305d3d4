"""Define the command that aligns documents."""

from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli.options import (
    FILE,
    Invocation,
    command,
    device_option,
    encoding_option,
    make_source_option,
    make_target_option,
)


@click.command(options_metavar="[OPTIONS] SOURCE TARGET")
@make_source_option(help="The language of SOURCE.")
@make_target_option(help="The language of TARGET.")
@click.option("-o", "--output", type=FILE, help="The table to write, as .tsv or .jsonl.")
@click.option("--presplit", is_flag=True, help="Take each line of plain text as one sentence.")
@click.option(
    "--encoder",
    metavar="MODEL",
    help="A sentence encoder such as sentence-transformers/LaBSE, or a model folder of nmt's.",
)
@click.option("--dictionary", type=FILE, help="A table of words and their translations.")
@click.option("--report", type=FILE, help="Also show the texts side by side, in this .html file.")
@encoding_option
@device_option
@command(most_words=2)
def align(call: Invocation, output: Path | None, **options: Any) -> None:
    """Align the sentences of documents and their translations.

    SOURCE and TARGET are two files or two folders, in any format of `nmt translate`. Documents
    are paired by name, or else by content. It needs no model, and works in any script.
    """
    if (len(call.words) < 2 or not output) and not call.prints:
        raise click.UsageError(
            "Give two files or two folders, and a name for the table: "
            "nmt align en/ de/ -s en -t de -o pairs.tsv"
        )
    source, target, *_ = *call.words, "", ""
    call(nmt.align, source, target, output=output, **options)
    languages = "-s", options["source_lang"], "-t", options["target_lang"]
    call.next_command("prepare", "aligned", *languages, "--train", output)
