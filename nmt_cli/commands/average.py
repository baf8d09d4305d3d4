from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, run_option

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation

COUNT = click.IntRange(min=1)


@click.command(options_metavar="[OPTIONS] [MODEL]...")
@run_option
@click.option("--last", type=COUNT, help="The newest N checkpoints; by default train.keep_last.")
@click.option("--best", type=COUNT, help="The N checkpoints with the best validation scores.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The model folder to write; by default the run's average.",
)
@command
def average(
    call: Invocation, run: str | None, last: int | None, best: int | None, output: Path | None
) -> None:
    """Average a run's checkpoints, or the listed model folders, into one model."""
    call.uses("train.keep_last", words=None)
    if last and best:
        raise click.UsageError("Give --last or --best, not both.")
    if call.words and (run or last or best or not output):
        raise click.UsageError("Listed folders need --output, and take no --run, --last or --best.")
    without_run = call.words or (call.print_config and not call.has_run(run))
    chosen = None if without_run else call.choose_run(run)
    config = call.config_of(chosen)
    call.stop_to_print(config)

    from nmt.model.average import average_models
    from nmt.runs.average import average_run

    if chosen:
        average_run(
            chosen, best or last or config.train.keep_last, bool(best), output, call.display
        )
    elif output:
        average_models([Path(word) for word in call.words], output, {}, call.display)
    if output:
        call.next_command("generate", "--model", output)
    elif chosen:
        call.next_command("generate", "--run", chosen.name)
