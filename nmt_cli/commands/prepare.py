from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, mirror_option, shorthand

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation


@click.command(options_metavar="[OPTIONS] NAME")
@shorthand("-s", "--source-lang", key="corpus.source_lang", metavar="LANG", help="Such as en.")
@shorthand("-t", "--target-lang", key="corpus.target_lang", metavar="LANG", help="Such as de.")
@shorthand(
    "--train",
    "--trainpref",
    key="corpus.train",
    metavar="PREFIX",
    multiple=True,
    help="Training text in PREFIX.en and PREFIX.de. May be repeated.",
)
@shorthand("--valid", "--validpref", key="corpus.valid", metavar="PREFIX", help="Validation text.")
@shorthand("--test", "--testpref", key="corpus.test", metavar="PREFIX", help="Test text.")
@shorthand(
    "--treebank",
    key="corpus.treebank",
    is_flag=True,
    default=None,
    help="The three above are files or folders of Penn-bracket trees.",
)
@shorthand(
    "--wsj", key="corpus.wsj", metavar="FOLDER", help="Your copy of the Penn Treebank's WSJ."
)
@mirror_option
@command
def prepare(call: Invocation, mirror: str | None) -> None:
    """Download or read a corpus, clean it, and store it in data/NAME.

    NAME is a name for your own files, or a built-in corpus: demo-en-de, multi30k-en-de,
    wmt14-en-de, wmt14-en-fr (the last three also reversed), wsj or wsj-semi. Only training pairs
    are cleaned.
    """
    from nmt.corpus.prepare import prepare as prepare_corpus
    from nmt_cli.settings import names_files

    call.uses("corpus.", "cleaning.", "subwords.", words=1)
    if call.words:
        call.given["corpus.name"] = call.words[0]
    if call.given.get("corpus.wsj"):
        call.given["corpus.treebank"] = True
    if names_files(call.given) and "corpus.name" not in call.given:
        raise click.UsageError("Give the corpus a name: nmt prepare NAME --train PREFIX ...")
    _make_paths_absolute(call)
    call.choose_corpus()
    config = call.fresh_config()
    call.stop_to_print(config)
    prepare_corpus(call.workspace, config.corpus, config.cleaning, mirror, call.display)
    call.remember_corpus()
    call.next_command("bpe")


def _make_paths_absolute(call: Invocation) -> None:
    """They are remembered, and later commands may run from another folder."""
    if prefixes := call.given.get("corpus.train"):
        call.given["corpus.train"] = [str(Path(prefix).absolute()) for prefix in prefixes]
    for key in ("corpus.valid", "corpus.test", "corpus.wsj"):
        if prefix := call.given.get(key):
            call.given[key] = str(Path(prefix).absolute())
