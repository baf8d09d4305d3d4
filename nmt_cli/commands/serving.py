"""Define the command `serve`."""

import contextlib
import gc
import signal
from typing import Any

import click

import nmt
from nmt.config import defaults
from nmt_cli.commands.translating import (
    ban_option,
    compile_option,
    glossary_option,
    memory_option,
    precision_option,
)
from nmt_cli.options import (
    Invocation,
    command,
    device_option,
    make_models_option,
    make_source_option,
    make_target_option,
    option_with_default,
    repeatable,
    run_option,
    shorthand,
)


@click.command()
@run_option
@make_models_option(
    help="A model folder to use in place of a run. Repeat it to serve more language pairs."
)
@make_source_option(metavar="LANG[,...]", help="Serve only these source languages.")
@make_target_option(metavar="LANG[,...]", help="Serve only these target languages.")
@option_with_default(
    "--host",
    default=defaults.HOST,
    help="The address to listen on. 0.0.0.0 lets other machines in.",
)
@option_with_default("--port", default=defaults.PORT, help="The port; 0 takes a free one.")
@click.option(
    "--root-path",
    default="",
    metavar="PATH",
    help="The path under which a proxy shows the server, such as /mt.",
)
@repeatable(
    "--api-key",
    "api_keys",
    metavar="KEY",
    envvar="NMT_API_KEY",
    show_envvar=True,
    help="Translate only for clients that send this key.",
)
@repeatable(
    "--allow-origin",
    "allow_origins",
    metavar="URL",
    help="Let web pages of this origin call the server, or with * those of any.",
)
@option_with_default(
    "--max-chars", default=defaults.MAX_CHARS, help="The most characters in one text."
)
@option_with_default(
    "--max-file-mb",
    type=float,
    default=defaults.MAX_FILE_MB,
    metavar="MB",
    help="The largest file to take. 0 turns files off.",
)
@option_with_default(
    "--max-queue",
    default=defaults.MAX_QUEUE,
    help="The most requests that wait or are at work. More get status 429.",
)
@glossary_option
@memory_option
@ban_option
@shorthand("--beam", key="search.beam")
@shorthand("--lenpen", key="search.lenpen")
@shorthand("--shortlist", key="search.shortlist")
@shorthand("--batch-size", key="search.batch_size")
@precision_option
@compile_option
@device_option
@command()
def serve(call: Invocation, **options: Any) -> None:
    """Answer LibreTranslate's API, with a page to translate in a browser.

    Ctrl-C or SIGTERM stops it, once the requests that have come are answered.
    """
    with call(nmt.serve, tune_allocator=True, **options) as server:
        with contextlib.suppress(KeyboardInterrupt):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.default_int_handler)
            # The garbage collector would otherwise hold up requests to search all that is loaded.
            gc.freeze()
            call.display.write_lines([server.url])
            call.display.note(
                "Open that address in a browser, or give it to a client. Ctrl-C stops."
            )
            server.wait()
        call.display.note("Stopping, once the requests that have come are answered.")
