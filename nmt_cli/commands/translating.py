"""Define the commands `generate`, `translate` and `attention`."""

from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli.options import (
    FILE,
    FOLDER,
    Invocation,
    command,
    corpus_option,
    device_option,
    encoding_option,
    model_option,
    models_option,
    or_stdin,
    prose,
    repeatable,
    run_option,
    shorthand,
    source_lang_option,
    target_lang_option,
)

_FILE_OR_DASH = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


def _files_by_name(_context: click.Context, _option: Any, given: list[str]) -> dict[str, str]:
    files = dict(each.partition("=")[::2] for each in given)
    if len(files) < len(given) or not all(files.values()):
        raise click.BadParameter("Give each factor once, as NAME=FILE.")
    return files


memory_option = repeatable(
    "--memory",
    type=click.Path(path_type=Path),
    help="Pairs whose exact matches win over the model: TMX, a corrected review, or any other file "
    "that `prepare` reads. A later one wins.",
)
ban_option = shorthand("--ban", key="search.banned_words", type=prose, metavar="WORDS")
glossary_option = click.option(
    "--glossary",
    type=FILE,
    help="Terms to use: a table of source terms and their translations, such as TSV or xlsx.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "int8", "bf16", "fp16"]),
    help="The weights' precision; by default as they are stored, and on a GPU fp16 or bf16. int8 "
    "is faster on a CPU.",
)
compile_option = click.option(
    "--compile",
    is_flag=True,
    help="On a GPU, compile the decoder of a model with plug-ins. It takes about a minute.",
)


@click.command()
@run_option
@models_option
@click.option(
    "-i", "--input", "source", type=_FILE_OR_DASH, help="Text to translate, or - for stdin."
)
@click.option("--split", metavar="NAME", help="The corpus's split to translate; by default test.")
@corpus_option
@source_lang_option
@target_lang_option
@click.option(
    "-o", "--output", type=_FILE_OR_DASH, default="-", help="A file to write in place of stdout."
)
@click.option(
    "--format",
    type=click.Choice(["text", "jsonl", "fairseq"]),
    default="text",
    help="Plain text, JSON Lines with scores and warnings, or fairseq's S-, T- and H- lines.",
)
@click.option(
    "--alignments",
    "--print-alignment",
    is_flag=True,
    help="Add word alignments to jsonl or fairseq output.",
)
@shorthand("--beam", key="search.beam")
@shorthand("--lenpen", key="search.lenpen")
@shorthand("--min-len", key="search.min_len", metavar="N")
@shorthand("--nbest", key="search.nbest")
@shorthand("--diverse-beam-groups", key="search.diverse_beam_groups", metavar="N")
@shorthand("--diverse-beam-strength", key="search.diverse_beam_strength")
@shorthand("--sampling", "--sample", key="search.sampling")
@shorthand("--temperature", key="search.temperature")
@shorthand("--top-k", "--sampling-topk", key="search.top_k")
@shorthand("--top-p", "--sampling-topp", key="search.top_p")
@shorthand("--epsilon", key="search.epsilon")
@shorthand("--seed", key="search.seed")
@shorthand("--mbr", key="search.mbr", metavar="N")
@shorthand("--mbr-metric", key="search.mbr_metric", metavar="NAME")
@shorthand("--rerank", key="search.rerank", metavar="METRIC|FOLDER")
@glossary_option
@shorthand("--prefix", key="search.prefix", type=prose, metavar="TEXT")
@click.option(
    "--prefix-file",
    type=FILE,
    help="A file with the start of each translation, line for line.",
)
@repeatable(
    "--factor",
    "factors",
    metavar="NAME=FILE",
    callback=_files_by_name,
    help="The labels of one of the model's source factors, line for line.",
)
@shorthand("--no-repeat-ngram", "--no-repeat-ngram-size", key="search.no_repeat_ngram", metavar="N")
@ban_option
@shorthand("--split-sentences/--no-split-sentences", key="search.split_sentences")
@shorthand("--shortlist", key="search.shortlist")
@shorthand("--batch-size", key="search.batch_size")
@shorthand("--max-tokens", key="search.max_tokens")
@encoding_option
@precision_option
@compile_option
@device_option
@click.option(
    "--devices", type=click.IntRange(1), default=1, help="How many GPUs, or CPU processes, to use."
)
@command()
def generate(call: Invocation, source: Path | None, output: Path, **options: Any) -> None:
    """Translate raw text, line for line.

    Without --input, it translates the corpus's test split and keeps a copy in the run for
    `nmt score`. Search settings default to those stored with the model. From a file to a file,
    the same command continues a job that was interrupted.
    """
    destination = call.display if output == Path("-") else output
    result = call(
        nmt.generate, or_stdin(source), output=destination, tune_allocator=True, **options
    )
    is_plain = options["format"] == "text" and call.common["overrides"].get("search.nbest", 1) == 1
    if result.kept:
        call.next_command("score", "--run", result.kept.parents[1].name)
    elif result.reference and is_plain:
        call.next_command("score", "--hyp", output, "--ref", result.reference)


@click.command(options_metavar="[OPTIONS] FILE|FOLDER...")
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    help="The file to write, in the same format. Several files, or a folder, need a folder.",
)
@run_option
@models_option
@source_lang_option
@target_lang_option
@click.option(
    "--format",
    type=click.Choice(
        ["po", "xliff", "json", "yaml", "android", "subtitles", "html", "markdown", "docx", "text"]
    ),
    help="The file's format, if its name does not tell.",
)
@click.option(
    "--review",
    type=FILE,
    help="Also list the new sentences worst first, in this .xlsx, .csv, .tsv or .jsonl file.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Translate all afresh, and replace an output or a review even if it was edited. A "
    "catalogue is still merged where it can be.",
)
@glossary_option
@memory_option
@ban_option
@shorthand("--beam", key="search.beam")
@shorthand("--lenpen", key="search.lenpen")
@shorthand("--mbr", key="search.mbr", metavar="N")
@shorthand("--no-repeat-ngram", key="search.no_repeat_ngram", metavar="N")
@shorthand("--shortlist", key="search.shortlist")
@shorthand("--batch-size", key="search.batch_size")
@encoding_option
@precision_option
@compile_option
@device_option
@command(most_words=None)
def translate(call: Invocation, output: str | None, **options: Any) -> None:
    """Translate whole files and folders, and keep their markup and placeholders.

    It takes gettext PO and POT, XLIFF 1.2 and 2, JSON, YAML, Android's strings.xml, SRT and WebVTT,
    HTML, Markdown, DOCX and plain paragraphs. The same command brings the output up to date: only
    new sentences are translated, and people's corrections stay.
    """
    if not (call.words and output) and not call.prints:
        raise click.UsageError(
            "Give a file and a name for its translation: nmt translate a.po -o de.po"
        )
    result = call(nmt.translate, call.words, output=output, tune_allocator=True, **options)
    if any(each.flags for each in result.sentences) and not (
        options["review"] or result.holds_work
    ):
        call.display.note("To see the flagged sentences, add --review review.csv.")


@click.command(options_metavar="[OPTIONS] SENTENCE")
@run_option
@model_option
@click.option("--source", metavar="TEXT", help="The sentence, if it could be taken for KEY=VALUE.")
@click.option("--target", metavar="TEXT", help="A translation to use in place of the model's.")
@source_lang_option
@target_lang_option
@repeatable(
    "--kind",
    "kinds",
    type=click.Choice(["encoder", "decoder", "cross"]),
    help="Draw only this kind of attention.",
)
@repeatable("--layer", "layers", type=int, help="Draw only this layer, counting from 1.")
@repeatable("--head", "heads", type=int, help="Draw only this head, counting from 1.")
@click.option("--focus", metavar="TOKEN", help="Also draw what this one token attends to.")
@click.option(
    "-o",
    "--output",
    type=FOLDER,
    help="The folder to write to; by default attention/ in the run, or here.",
)
@device_option
@command(most_words=1)
def attention(call: Invocation, source: str | None, **options: Any) -> None:
    """Draw a sentence's attention by layer and head, as PNG and as one HTML page."""
    if source and call.words:
        raise click.UsageError(f"Unexpected argument {call.words[0]}. --source is the sentence.")
    sentence = source or "".join(call.words)
    if not sentence and not call.prints:
        raise click.UsageError('Give a sentence: nmt attention "The dog sees a ball."')
    call.display.write_lines([call(nmt.attention, sentence, **options).target])
