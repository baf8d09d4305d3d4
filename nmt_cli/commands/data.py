"""Define the commands `prepare`, `bpe`, `binarize` and `corpora`."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import click

import nmt
from nmt_cli.options import (
    Invocation,
    command,
    corpus_option,
    make_source_option,
    make_target_option,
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
    "--align/--no-align",
    default=None,
    help="Align the training files' sentences, or read them line for line; by default documents "
    "are aligned.",
)
@shorthand("--opus", key="corpus.opus", metavar="NAME[,...]")
@shorthand("--dictionary", key="corpus.dictionary", metavar="FILE")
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
    help="Validation pairs: a file, folder or prefix, or flores200; by default some are held out. "
    "Repeat it for several named sets. [corpus.valid, corpus.valids]",
)
@click.option(
    "--test",
    "--testpref",
    metavar="[NAME=]PATH",
    multiple=True,
    help="Test pairs: a file, folder or prefix, or flores200; by default some are held out. "
    "Repeat it for several named sets. [corpus.test, corpus.tests]",
)
@_aligned_file_options
@shorthand("--filter-with", key="cleaning.filter_with", metavar="MODEL")
@shorthand("--source-column", key="corpus.source_column", type=prose, metavar="NAME|N")
@shorthand("--target-column", key="corpus.target_column", type=prose, metavar="NAME|N")
@shorthand("--extra-column", key="corpus.extra_columns", type=prose, metavar="NAME")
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
    IWSLT's markup, compressed or not. Documents and their translations are aligned first. Only
    training pairs are cleaned.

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


@click.command()
@make_source_option(required=True, help="The language to translate from, such as en.")
@make_target_option(required=True, help="The language to translate into, such as yo.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@command()
def corpora(call: Invocation, source_lang: str, target_lang: str, as_json: bool) -> None:
    """List the public corpora that OPUS has for a pair of languages, with their sizes."""
    found = call(nmt.corpora, source_lang, target_lang)
    if as_json:
        call.display.write_lines([json.dumps(list(map(dataclasses.asdict, found)), indent=2)])
    elif found:
        rows = [
            ["Corpus", "Version", "Pairs", f"{source_lang} words", f"{target_lang} words", "kB"]
        ]
        for each in found:
            sizes = each.pairs, each.source_words, each.target_words, each.kilobytes
            rows.append([each.name, each.version, *("?" if n is None else f"{n:,}" for n in sizes)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "  ".join(f"{{:{'<' if n < 2 else '>'}{w}}}" for n, w in enumerate(widths))
        call.display.write_lines(layout.format(*row) for row in rows)
    if not found:
        call.display.note(f"OPUS has no corpus for {source_lang}-{target_lang}. Check the codes.")
        return
    languages = "-s", source_lang, "-t", target_lang
    call.next_command("prepare", "NAME", *languages, "--opus", ",".join(c.name for c in found[:2]))
