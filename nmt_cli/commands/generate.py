from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import (
    command,
    corpus_option,
    device_option,
    encoding_option,
    models_option,
    precision_option,
    prose,
    run_option,
    shorthand,
)

if TYPE_CHECKING:
    from nmt.decoding.bulk import Job
    from nmt.decoding.chunks import Input
    from nmt_cli.invocation import Invocation

FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
NAMED_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@run_option
@models_option
@click.option("-i", "--input", "source", type=FILE, help="Text to translate, or - for stdin.")
@click.option("--split", metavar="NAME", help="Without --input, translate this; by default test.")
@corpus_option
@click.option("-o", "--output", type=FILE, default="-", help="Write here in place of stdout.")
@click.option(
    "--format",
    type=click.Choice(["text", "jsonl", "fairseq"]),
    default="text",
    help="jsonl has scores and tokens; fairseq has S-, T-, H-, D- and P- lines.",
)
@click.option("--alignments", "--print-alignment", is_flag=True, help="In those two formats.")
@shorthand("--beam", key="search.beam", type=int, help="Beam size; 1 is greedy search.")
@shorthand("--lenpen", key="search.lenpen", type=float, help="Larger gives longer output.")
@shorthand("--nbest", key="search.nbest", type=int, help="Translations, or samples, for a line.")
@shorthand(
    "--sampling",
    "--sample",
    key="search.sampling",
    is_flag=True,
    default=None,
    help="Draw at random.",
)
@shorthand("--temperature", key="search.temperature", type=float, help="Lower is more cautious.")
@shorthand(
    "--top-k", "--sampling-topk", key="search.top_k", type=int, help="Draw among so many tokens."
)
@shorthand(
    "--top-p", "--sampling-topp", key="search.top_p", type=float, help="Draw among this share."
)
@shorthand("--seed", key="search.seed", type=int, help="For the draws.")
@shorthand("--mbr", key="search.mbr", type=int, metavar="N", help="Choose among N samples by chrF.")
@click.option(
    "--glossary", type=NAMED_FILE, help="Lines of source term, tab, and the target term to use."
)
@shorthand(
    "--prefix",
    key="search.prefix",
    type=prose,
    metavar="TEXT",
    help="Start every translation with this.",
)
@click.option(
    "--prefix-file", type=NAMED_FILE, help="The start of each translation, line for line."
)
@shorthand(
    "--no-repeat-ngram",
    "--no-repeat-ngram-size",
    key="search.no_repeat_ngram",
    type=int,
    metavar="N",
    help="Let no N tokens come twice.",
)
@shorthand(
    "--split-sentences",
    key="search.split_sentences",
    is_flag=True,
    default=None,
    help="Translate a paragraph sentence by sentence.",
)
@shorthand("--batch-size", key="search.batch_size", type=int, help="Sentences in a batch.")
@shorthand("--max-tokens", key="search.max_tokens", type=int, help="Source tokens in a batch.")
@encoding_option
@precision_option
@device_option
@click.option(
    "--devices", type=click.IntRange(1), default=1, help="GPUs, or CPU processes, to use."
)
@command
def generate(
    call: Invocation,
    run: str | None,
    models: tuple[Path, ...],
    source: Path | None,
    split: str | None,
    output: Path,
    format: str,
    alignments: bool,
    glossary: Path | None,
    prefix_file: Path | None,
    encoding: str | None,
    precision: str,
    device: str | None,
    devices: int,
) -> None:
    """Translate raw text, line for line.

    Without --input, it translates the corpus's test split and keeps a copy in the run for
    `nmt score`. Search settings default to those stored with the model. From a file to a file,
    the same command continues a job that was interrupted.
    """
    from nmt.compression import SUFFIXES
    from nmt_cli.allocator import keep_freed_memory
    from nmt_cli.destination import protect

    call.uses("search.", "corpus.name")
    if source and (split or "corpus.name" in call.given):
        raise click.UsageError("Give --input, or --split and --corpus, not both.")
    if alignments and format == "text":
        raise click.UsageError("--alignments needs --format jsonl or --format fairseq.")
    chosen, model = call.choose_model(run, models[0] if models else None)
    protect(output, [source, glossary, prefix_file])
    if output.suffix.lower() in SUFFIXES:
        call.display.warn(f"{output} will hold plain text. To compress it, pipe the output.")
    keep_freed_memory()

    from nmt.decoding.bulk import Job
    from nmt.decoding.chunks import Input
    from nmt.decoding.glossary import Glossary
    from nmt.runs.translations import keep_translations, made_from

    job = Job(
        [model, *models[1:]],
        call.section("search"),
        device,
        devices,
        precision,
        Glossary.read(glossary, encoding) if glossary else None,
        alignments,
        format,
        keep_freed_memory,
    )
    if source:
        _translate(call, job, Input(source, encoding, prefix_file), output)
        return
    chosen, corpus = call.choose_corpus_for(chosen, model)
    split = split or corpus.first_test_set
    corpus.warn_if_stale(split, call.display)
    protect(output, [*corpus.all_files(), *corpus.original_files()])
    source, reference = corpus.files(split)
    origin = made_from(model, corpus, split) if chosen else {}
    best = _translate(
        call, job, Input(source, encoding, prefix_file, reference), output, bool(chosen)
    )
    if chosen:
        kept = keep_translations(chosen, corpus, split, job, best, origin, bool(prefix_file))
        call.display.note(f"Wrote {kept}.")
        call.next_command("score", "--run", chosen.name)
    elif format == "text" and job.search.get("nbest", 1) == 1:
        call.next_command("score", "--hyp", output, "--ref", reference)


def _translate(
    call: Invocation, job: Job, text: Input, output: Path, keep: bool = False
) -> list[str]:
    """If `keep`, return each line's best translation."""
    from nmt.decoding.bulk import translate_chunks
    from nmt.decoding.output import fairseq_summary
    from nmt.decoding.resumable import translate_to_file
    from nmt_cli.destination import is_ordinary_file, writer
    from nmt_cli.display import QuietDisplay

    if text.is_typed and job.devices > 1:
        raise click.UsageError("--devices is for large jobs, and cannot answer line by line.")
    models, best = " and ".join(map(str, job.models)), list[str]()
    call.display.note(f"Translating {text.name} with {models}.{' Ctrl-D ends.' * text.is_typed}")
    summarised = text.references if job.format == "fairseq" else None
    if text.is_on_disk and is_ordinary_file(output) and not (keep or summarised):
        translate_to_file(job, text, output.resolve(), call.display)
        call.display.note(f"Wrote {output}.")
        return best
    display = QuietDisplay() if text.is_typed else call.display
    with writer(output, call.display) as write:
        for translated in translate_chunks(job, text.chunks(job.chunk_lines), display):
            write(translated.formatted)
            best += translated.best if keep or summarised else []
        if summarised:
            write(fairseq_summary(job.models[0], job.search, best, summarised))
    return best
