"""The `nmt` command."""

import io
import os
import sys
from typing import Any

import click

from nmt import __version__
from nmt.errors import explain_os_error
from nmt_cli.commands import data, exchange, scoring, training, translating

_WORKFLOW = [
    data.prepare,
    data.bpe,
    data.binarize,
    training.train,
    training.average,
    translating.generate,
    scoring.score,
]
_OTHERS = [translating.attention, exchange.import_, exchange.export]


class _Workflow(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in (("The workflow", _WORKFLOW), ("Other commands", _OTHERS)):
            with formatter.section(title):
                formatter.write_dl([(str(c.name), c.get_short_help_str(200)) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stderr, io.TextIOWrapper):  # Notes quote users' text, in any locale.
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has had enough. Python must not complain when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        except OSError as error:
            raise click.ClickException(explain_os_error(error)) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


@click.group(
    cls=_Workflow,
    commands=[*_WORKFLOW, *_OTHERS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="nmt")
def main() -> None:
    """From parallel text to a trained, scored Transformer translation model.

    \b
    Try it on the built-in corpus:
      nmt prepare demo-en-de && nmt train && nmt generate && nmt score
    """
