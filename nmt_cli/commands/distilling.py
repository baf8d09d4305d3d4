"""Define the command `distill`."""

import sys
from typing import Any

import click

import nmt
from nmt.config import defaults
from nmt_cli.options import (
    FILE,
    Invocation,
    command,
    corpus_option,
    encoding_option,
    make_run_option,
    mirror_option,
    option_with_default,
    repeatable,
    shorthand,
    source_lang_option,
    target_lang_option,
)

_AGAIN = "Run the same command again to continue."


@click.command()
@click.option(
    "--teacher",
    metavar="MODEL",
    multiple=True,
    required=True,
    help="A model folder, or a name on the Hugging Face Hub. Repeat it for an ensemble.",
)
@corpus_option
@repeatable("--mono", type=FILE, help="More text in the source language, one sentence a line.")
@make_run_option(help="The student's run, to start or continue; by default CORPUS-student.")
@source_lang_option
@target_lang_option
@encoding_option
@option_with_default(
    "--teacher-beam",
    type=click.IntRange(1),
    default=defaults.TEACHER_BEAM,
    help="The teacher's beam, and so the candidates for each line.",
)
@click.option(
    "--teacher-precision",
    type=click.Choice(["float32", "int8", "bf16", "fp16"]),
    help="The precision in which the teacher translates; by default as in nmt generate.",
)
@click.option(
    "--word-level",
    is_flag=True,
    help="Take the teacher's vocabulary, and also learn its probabilities for each token.",
)
@click.option(
    "--quantization",
    type=click.Choice(["float32", "int8"]),
    help="The precision in which the student's weights are stored; float32 until you give another.",
)
@shorthand(
    "--devices",
    key="train.devices",
    help="Processes to translate and train in; by default one for each GPU, or one on a CPU.",
)
@mirror_option
@command()
def distill(call: Invocation, **options: Any) -> None:
    """Train a small, fast student on a teacher's translations, and compare the two.

    Settings and presets are the student's. The same command continues after an interruption.

    \b
      nmt distill --teacher runs/big/average --corpus mine --mono news.en
      nmt distill --teacher google-t5/t5-small model=student_small --quantization int8
    """
    try:
        result = call(nmt.distill, tune_allocator=True, **options)
    except nmt.Interrupted as interrupted:
        call.display.note(_AGAIN)
        sys.exit(128 + interrupted.signal)
    if not result.model:
        call.display.note(_AGAIN)
        return
    call.display.write_lines(str(result).splitlines())
    call.next_command("generate", "--model", result.model, "--input", "-")
