"""prepare, bpe and binarize."""

from collections.abc import Callable
from typing import Any

import click

import nmt
from nmt_cli.options import (
    Invocation,
    command,
    corpus_option,
    mirror_option,
    prose,
    reverse_option,
    shorthand,
    switch,
)


def _aligned_file_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for split, name in (("test", "test"), ("valid", "validation"), ("train", "training")):
        for side in ("target", "source"):
            text = f"The {side} side of two aligned {name} files. May be repeated."
            key = f"corpus.{split}_{side}"
            option = shorthand(
                f"--{split}-{side}", key=key, metavar="FILE", multiple=True, help=text
            )
            function = option(function)
    return function


@click.command(options_metavar="[OPTIONS] NAME")
@shorthand(
    "-s",
    "--source-lang",
    key="corpus.source_lang",
    metavar="LANG",
    help="The language to translate from, such as en.",
)
@shorthand(
    "-t",
    "--target-lang",
    key="corpus.target_lang",
    metavar="LANG",
    help="The language to translate into, such as de.",
)
@shorthand(
    "--train",
    "--trainpref",
    key="corpus.train",
    metavar="PATH",
    multiple=True,
    help="Training pairs: a file, a folder, or X for X.en and X.de. May be repeated.",
)
@click.option(
    "--valid",
    "--validpref",
    metavar="PATH",
    multiple=True,
    help="Validation pairs: a file, folder or prefix; by default some are held out. [corpus.valid]",
)
@click.option(
    "--test",
    "--testpref",
    metavar="[NAME=]PATH",
    multiple=True,
    help="Test pairs: a file, folder or prefix; by default some are held out. Repeat it for "
    "several named sets. [corpus.test, corpus.tests]",
)
@_aligned_file_options
@shorthand(
    "--source-column",
    key="corpus.source_column",
    type=prose,
    metavar="NAME|N",
    help="The header or number of a table's source column.",
)
@shorthand(
    "--target-column",
    key="corpus.target_column",
    type=prose,
    metavar="NAME|N",
    help="The header or number of a table's target column.",
)
@shorthand("--separator", key="corpus.separator", help="What separates cells, such as ; or tab.")
@shorthand(
    "--source-tag",
    key="corpus.source_tag",
    type=prose,
    metavar="TAG",
    help="A tag to put before every source sentence, such as <bt>.",
)
@shorthand(
    "--sheet", key="corpus.sheet", type=prose, metavar="NAME", help="The workbook's sheet to read."
)
@shorthand(
    "--encoding",
    key="corpus.encoding",
    metavar="NAME",
    help="The encoding of files that are not Unicode, such as cp1252.",
)
@switch("--treebank", key="corpus.treebank", help="The files or folders hold Penn-bracket trees.")
@shorthand(
    "--wsj", key="corpus.wsj", metavar="FOLDER", help="Read your copy of the Penn Treebank's WSJ."
)
@shorthand(
    "--from-fairseq", key="corpus.fairseq", metavar="DATA_BIN", help="Read fairseq's token files."
)
@switch("--moses", key="corpus.moses", help="Undo the Moses tokenisation of fairseq's token files.")
@reverse_option
@mirror_option
@command(most_words=None)
def prepare(call: Invocation, **options: Any) -> None:
    """Download or read a corpus, clean it, and store it in data/NAME with a report.

    Your files may be aligned text, TSV, CSV, xlsx, JSON Lines, TMX, XLIFF, PO, SGML or IWSLT XML,
    compressed or not. Only training pairs are cleaned.

    NAME is a name for them, or a built-in corpus: demo-en-de, multi30k-en-de, wmt14-en-de,
    wmt14-en-fr (the last three also reversed), wsj or wsj-semi.
    """
    if len(call.words) > 1:
        raise click.UsageError(
            f"Unexpected argument {call.words[-1]}. Settings are KEY=VALUE. Each file needs an "
            "option before it, as in --train A --train B, or --train-source A --train-target B."
        )
    corpus = nmt.prepare(call.words[0] if call.words else None, **options, **call.common)
    if "train" in corpus.splits:
        call.next_command("bpe")
    else:
        call.next_command("generate", "--model", "MODEL")


@click.command()
@corpus_option
@shorthand("--vocab-size", key="subwords.vocab_size", type=int, help="Pieces in the vocabulary.")
@shorthand(
    "--algorithm",
    key="subwords.algorithm",
    metavar="bpe|unigram",
    help="How the subwords are learned.",
)
@shorthand(
    "--tag",
    key="subwords.tags",
    multiple=True,
    help="A string to keep as one piece, such as <2de>. May be repeated.",
)
@mirror_option
@command()
def bpe(call: Invocation, mirror: str | None) -> None:
    """Learn one subword vocabulary for both languages.

    What you set here holds for the corpus until you change it.
    """
    nmt.bpe(mirror=mirror, **call.common)
    call.next_command("binarize")


@click.command()
@corpus_option
@mirror_option
@command()
def binarize(call: Invocation, mirror: str | None) -> None:
    """Turn the training and validation text into token files."""
    nmt.binarize(mirror=mirror, **call.common)
    call.next_command("train")
