from __future__ import annotations

from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, corpus_option, mirror_option, shorthand

if TYPE_CHECKING:
    from nmt.corpus.prepared import Corpus
    from nmt.data.codec import Vocabulary
    from nmt_cli.invocation import Invocation


@click.command()
@corpus_option
@shorthand("--vocab-size", key="subwords.vocab_size", type=int, help="Pieces in the vocabulary.")
@shorthand("--algorithm", key="subwords.algorithm", metavar="bpe|unigram", help="How to learn it.")
@shorthand(
    "--tag", key="subwords.tags", multiple=True, help="Keep this one piece. May be repeated."
)
@mirror_option
@command
def bpe(call: Invocation, mirror: str | None) -> None:
    """Learn one subword vocabulary for both languages.

    What you set here holds for the corpus until you change it.
    """
    run_up_to_subwords(call, mirror)
    call.next_command("binarize")


def run_up_to_subwords(call: Invocation, mirror: str | None) -> tuple[Corpus, Vocabulary]:
    from nmt.config import DATA_SECTIONS
    from nmt.data.bpe import ensure_vocabulary

    call.uses(*DATA_SECTIONS)
    call.choose_corpus()
    call.stop_to_print(call.fresh_config())
    corpus = call.ensure_prepared(mirror)
    # Read again: the vocabulary's size follows from the prepared corpus's.
    vocabulary = ensure_vocabulary([corpus], call.fresh_config().subwords, call.display)
    call.remember_corpus()
    return corpus, vocabulary
