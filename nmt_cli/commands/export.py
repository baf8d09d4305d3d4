from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, model_option, run_option

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation


@click.command()
@run_option
@model_option
@click.option("--format", type=click.Choice(["ctranslate2", "transformers"]), required=True)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="A new folder."
)
@click.option(
    "--quantization",
    "--precision",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    help="How CTranslate2 stores the weights.",
)
@command
def export(
    call: Invocation,
    run: str | None,
    model: Path | None,
    format: str,
    output: Path,
    quantization: str,
) -> None:
    """Convert a model for CTranslate2 or transformers, and check the result.

    It prints a script that runs the export, and leaves a copy in the folder.
    """
    from nmt.interop.export import SCRIPT
    from nmt.interop.export import export as export_model

    call.uses()
    _, model = call.choose_model(run, model)
    call.display.result(export_model(model, output, format, quantization, call.display).encode())
    call.display.note(f"Wrote {output}.")
    call.display.note(f"Next: python {shlex.quote(str(output / SCRIPT))} < sentences.txt")
