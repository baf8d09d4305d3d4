"""Define the commands `import` and `export`."""

import shlex
from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli.options import PATH, Invocation, command, model_option, run_option

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

output_option = click.option(
    "-o", "--output", type=PATH, required=True, help="The new folder to write."
)


@click.command("import")
@click.argument("origin", metavar="CHECKPOINT|FOLDER|HUB_NAME")
@output_option
@click.option(
    "--dict-dir",
    type=PATH,
    help="fairseq's data-bin, with dict.LANG.txt; by default the checkpoint's folder.",
)
@click.option(
    "--spm",
    type=FILE,
    multiple=True,
    help="A fairseq model's SentencePiece file; twice if each side has its own.",
)
@click.option(
    "--bpe-codes",
    type=FILE,
    multiple=True,
    help="A fairseq model's subword-nmt or fastBPE codes; twice if each side has its own.",
)
@click.option(
    "--moses/--no-moses",
    default=None,
    help="Whether the fairseq model's text was tokenised by Moses. With BPE codes, its "
    "dictionaries decide by default.",
)
@click.option(
    "-s",
    "--source-lang",
    metavar="LANG",
    help="The language that the model reads, or a multilingual model's default.",
)
@click.option(
    "-t",
    "--target-lang",
    metavar="LANG",
    help="The language that the model writes, or a multilingual model's default.",
)
@command()
def import_(call: Invocation, **options: Any) -> None:
    """Make a model folder of a fairseq checkpoint or a published model.

    It takes NLLB-200, M2M100, mBART-50, T5, mT5, MADLAD-400, OPUS-MT and nmt's own exports.

    \b
      nmt import checkpoint_best.pt --dict-dir data-bin --spm spm.model --output mine
      nmt import Helsinki-NLP/opus-mt-en-de --output opus
      nmt import google-t5/t5-small -s en -t de --output t5
    """
    folder = call(nmt.import_model, **options)
    call.next_command("generate", "--model", folder, "--input", "-")


@click.command()
@run_option
@model_option
@click.option(
    "--format",
    type=click.Choice(["ctranslate2", "transformers"]),
    required=True,
    help="The library to convert the model for.",
)
@output_option
@click.option(
    "--quantization",
    "--precision",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    help="The precision in which CTranslate2 stores the weights.",
)
@command()
def export(call: Invocation, **options: Any) -> None:
    """Convert a model for CTranslate2 or transformers, and check the result.

    It prints a script that runs the export, and leaves a copy in the folder, with a model card.
    """
    script = call(nmt.export_model, **options) / "translate.py"
    call.display.write(script.read_bytes())
    call.display.note(f"Next: python {shlex.quote(str(script))} < sentences.txt")
