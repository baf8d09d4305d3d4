"""Define the commands `prepare`, `bpe` and `binarize`."""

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
)


def _aligned_file_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for split in ("test", "valid", "train"):
        for side in ("target", "source"):
            option = shorthand(f"--{split}-{side}", key=f"corpus.{split}_{side}", metavar="FILE")
            function = option(function)
    return function


@click.command(options_metavar="[OPTIONS] NAME")
@shorthand("-s", "--source-lang", key="corpus.source_lang", metavar="LANG[,...]")
@shorthand("-t", "--target-lang", key="corpus.target_lang", metavar="LANG[,...]")
@shorthand("--both-ways", key="corpus.both_ways")
@shorthand("--join", key="corpus.join", metavar="CORPUS")
@shorthand("--train", "--trainpref", key="corpus.train", metavar="PATH")
@click.option(
    "--mono",
    metavar="FILE",
    multiple=True,
    help="Text in the target language alone, which a run learns to denoise. May be repeated.",
)
@click.option(
    "--valid",
    "--validpref",
    metavar="[NAME=]PATH",
    multiple=True,
    help="Validation pairs: a file, folder or prefix; by default some are held out. Repeat it for "
    "several named sets. [corpus.valid, corpus.valids]",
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
@shorthand("--source-column", key="corpus.source_column", type=prose, metavar="NAME|N")
@shorthand("--target-column", key="corpus.target_column", type=prose, metavar="NAME|N")
@shorthand("--separator", key="corpus.separator")
@shorthand("--source-tag", key="corpus.source_tag", type=prose, metavar="TAG")
@shorthand("--sheet", key="corpus.sheet", type=prose, metavar="NAME")
@shorthand("--encoding", key="corpus.encoding", metavar="NAME")
@shorthand("--treebank", key="corpus.treebank")
@shorthand("--wsj", key="corpus.wsj", metavar="FOLDER")
@shorthand("--from-fairseq", key="corpus.fairseq", metavar="DATA_BIN")
@shorthand("--moses", key="corpus.moses")
@reverse_option
@mirror_option
@command(most_words=None)
def prepare(call: Invocation, **options: Any) -> None:
    """Download or read a corpus, clean it, and store it in data/NAME with a report.

    Your files may be aligned text, TSV, CSV, xlsx, JSON, Parquet, TMX, XLIFF, PO, or WMT's or
    IWSLT's markup, compressed or not. Only training pairs are cleaned.

    NAME is a name for them, or a built-in corpus: demo-en-de, multi30k (four languages),
    multi30k-en-cs, multi30k-en-fr, multi30k-en-de, wmt14-en-de, wmt14-en-fr (the last three also
    reversed), wsj or wsj-semi.
    """
    if len(call.words) > 1:
        raise click.UsageError(
            f"Unexpected argument {call.words[-1]}. Settings are KEY=VALUE. Each file needs an "
            "option before it, as in --train A --train B, or --train-source A --train-target B."
        )
    corpus = call(nmt.prepare, *call.words, **options)
    if corpus.is_monolingual:
        call.next_command("train", "--corpus", "PAIRS", f"train.mix={{{corpus.name}:1}}")
    elif "train" in corpus.splits:
        call.next_command("bpe")
    else:
        call.next_command("generate", "--model", "MODEL")


@click.command()
@corpus_option
@shorthand("--vocab-size", key="subwords.vocab_size")
@shorthand("--algorithm", key="subwords.algorithm")
@shorthand("--tag", key="subwords.tags")
@mirror_option
@command()
def bpe(call: Invocation, mirror: str | None) -> None:
    """Learn the subword vocabulary, or take yours with subwords.model=FILE.

    What you set here holds for the corpus until you change it.
    """
    call(nmt.bpe, mirror=mirror)
    call.next_command("binarize")


@click.command()
@corpus_option
@mirror_option
@command()
def binarize(call: Invocation, mirror: str | None) -> None:
    """Turn the training and validation text into token files."""
    call(nmt.binarize, mirror=mirror)
    call.next_command("train")
