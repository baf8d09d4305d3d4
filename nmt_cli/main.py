"""The `nmt` command."""

import io
import os
import sys
from typing import Any

import click

from nmt import NmtError, __version__
from nmt.errors import explain_os_error
from nmt_cli.commands import (
    attention,
    average,
    binarize,
    bpe,
    export,
    generate,
    import_,
    prepare,
    score,
    train,
)


class _Workflow(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of the work, not of the alphabet.

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stderr, io.TextIOWrapper):  # Notes quote users' text, in any locale.
            sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except NmtError as error:
            raise click.ClickException(str(error)) from None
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
    commands=[
        prepare.prepare,
        bpe.bpe,
        binarize.binarize,
        train.train,
        average.average,
        generate.generate,
        score.score,
        attention.attention,
        import_.import_,
        export.export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="nmt")
def main() -> None:
    """From parallel text to a trained, scored Transformer translation model.

    \b
    Try it on the built-in corpus:
      nmt prepare demo-en-de && nmt train && nmt generate && nmt score
    """
