"""Gather the subcommands into the `nmt` command, and run it."""

import gc
import io
import os
import sys
from typing import Any

import click

from nmt import __version__
from nmt.errors import explain_os_error
from nmt_cli.commands import (
    aligning,
    data,
    distilling,
    import_export,
    scoring,
    serving,
    training,
    translating,
)
from nmt_cli.fairseq_options import with_our_options

_BY_JOB = {
    "The workflow": [
        data.prepare,
        data.bpe,
        data.binarize,
        training.train,
        training.average,
        translating.generate,
        scoring.score,
    ],
    "Finding data": [data.corpora, aligning.align],
    "Studying models": [training.runs, translating.attention],
    "Using a model": [translating.translate, serving.serve, distilling.distill],
    "Other toolkits": [import_export.import_, import_export.export],
}


def _refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Refuse several values for an option that takes one. click would silently keep the last."""
    options = [each for each in command.params if isinstance(each, click.Option)]
    collecting: list[click.Parameter] = [
        click.Option([*each.opts, str(each.name)], is_flag=each.is_flag, multiple=not each.is_flag)
        for each in options
    ]
    try:
        collector = click.Command(None, params=collecting)
        values, *_ = collector.make_parser(click.Context(collector)).parse_args(list(arguments))
    except click.UsageError:
        return  # The command's own parser reports the error.
    for option in (each for each in options if not each.multiple and not each.is_flag):
        if len(given := dict.fromkeys(values.get(str(option.name), ()))) > 1:
            flag = next(flag for flag in option.opts if flag.startswith("--"))
            remedy = "Keep one, or run the command once for each."
            if str(option.metavar).endswith("[,...]"):
                remedy = f"For several, give {flag} {','.join(given)}."
            raise click.UsageError(
                f"{flag} takes one value, but got {' and '.join(given)}. {remedy}"
            )


class _Workflow(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _BY_JOB.items():
            with formatter.section(title):
                formatter.write_dl([(str(c.name), c.get_short_help_str(200)) for c in commands])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            arguments = with_our_options(command, arguments)
            _refuse_repeats(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stderr, io.TextIOWrapper):  # Notes quote users' text, in any locale.
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader closed the pipe. Redirect stdout, so that the flush at exit cannot fail.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except OSError as error:
            raise click.ClickException(explain_os_error(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


@click.group(
    cls=_Workflow,
    commands=[command for commands in _BY_JOB.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="nmt")
def main() -> None:
    """From parallel text to a trained, scored Transformer translation model.

    \b
    Try it on the built-in corpus:
      nmt prepare demo-en-de && nmt train && nmt generate && nmt score
    """


def run() -> None:
    """Run the command as a process of its own, whose garbage collector nmt may tune.

    PyTorch and Numba make a million objects that last until the end. Searching them for cycles
    would add half a second to a command, partly while they load and partly at the exit.
    """
    if sys.argv[1:2] in (["generate"], ["translate"]):  # In training, a cycle may hold tensors.
        gc.set_threshold(100_000)
    try:
        main(prog_name="nmt")
    finally:
        if "triton" not in sys.modules:  # Triton would report its uncollected objects as leaks.
            gc.freeze()
