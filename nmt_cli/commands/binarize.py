from __future__ import annotations

from typing import TYPE_CHECKING

import click

from nmt_cli.commands.bpe import run_up_to_subwords
from nmt_cli.options import command, corpus_option, mirror_option

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation


@click.command()
@corpus_option
@mirror_option
@command
def binarize(call: Invocation, mirror: str | None) -> None:
    """Turn the training and validation text into token files."""
    from nmt.data.binarize import ensure_tokens

    corpus, vocabulary = run_up_to_subwords(call, mirror)
    ensure_tokens(corpus, vocabulary, call.display)
    call.next_command("train")
