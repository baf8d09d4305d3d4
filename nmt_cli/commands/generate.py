from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from nmt_cli.options import (
    command,
    corpus_option,
    device_option,
    encoding_option,
    models_option,
    precision_option,
    run_option,
    shorthand,
)

if TYPE_CHECKING:
    from nmt.corpus.prepared import Corpus
    from nmt.decoding.bulk import Job
    from nmt.decoding.chunks import Chunk
    from nmt.runs.run import Run
    from nmt_cli.invocation import Invocation

FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)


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
    "--glossary", type=FILE, help="Lines of source term, tab, and the target term to use."
)
@shorthand("--prefix", key="search.prefix", help="Start every translation with this.")
@click.option("--prefix-file", type=FILE, help="The start of each translation, line for line.")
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
    from nmt_cli.allocator import keep_freed_memory
    from nmt_cli.destination import protect

    call.uses("search.", "corpus.name")
    if source and (split or "corpus.name" in call.given):
        raise click.UsageError("Give --input, or --split and --corpus, not both.")
    if alignments and format == "text":
        raise click.UsageError("--alignments needs --format jsonl or --format fairseq.")
    if prefix_file and "search.prefix" in call.given:
        raise click.UsageError("Give --prefix or --prefix-file, not both.")
    chosen, model = call.choose_model(run, models[0] if models else None)
    protect(output, [source, glossary, prefix_file])
    keep_freed_memory()

    from nmt.decoding.bulk import Job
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
        _translate(call, job, _Text(source, encoding, prefix_file), output)
    else:
        chosen, corpus = _choose_corpus(call, chosen, model)
        split = split or corpus.first_test_set
        corpus.warn_if_stale(split, call.display)
        protect(output, [*corpus.all_files(), *corpus.original_files()])
        source, reference = corpus.files(split)
        text = _Text(source, encoding, prefix_file, reference, split)
        origin = made_from(model, corpus, split) if chosen else {}
        best = _translate(call, job, text, output, keep=bool(chosen))
        if chosen:
            call.display.note(
                f"Wrote {keep_translations(chosen, corpus, split, job, best, origin)}."
            )
            call.next_command("score", "--run", chosen.name)
        elif format == "text":
            call.next_command("score", "--hyp", output, "--ref", reference)


def _choose_corpus(call: Invocation, run: Run | None, model: Path) -> tuple[Run | None, Corpus]:
    """The run comes back only if the corpus is its own."""
    from nmt.corpus.prepared import Corpus
    from nmt.model.config import read_model_config
    from nmt.runs.translations import corpus_of

    own = run.read_config().corpus.name if run else None
    if run and call.given.get("corpus.name", own) == own:
        return run, corpus_of(run, call.workspace)
    call.choose_corpus()
    corpus, trained = (
        Corpus.open(call.workspace, call.given["corpus.name"]),
        read_model_config(model),
    )
    if mismatch := corpus.mismatch(model, trained.source_lang, trained.target_lang):
        call.display.warn(mismatch)
    return None, corpus


@dataclass(frozen=True)
class _Text:
    source: Path
    encoding: str | None
    prefixes: Path | None
    references: Path | None = None
    split: str | None = None

    def chunks(self, stream: io.BufferedIOBase, name: str, most_lines: int) -> Iterable[Chunk]:
        from nmt.decoding.chunks import cut_into_chunks
        from nmt.text import read_blocks, read_lines

        beside = (
            read_lines(p, self.encoding) if p else None for p in (self.prefixes, self.references)
        )
        return cut_into_chunks(read_blocks(stream, name, self.encoding), most_lines, *beside)


def _translate(
    call: Invocation, job: Job, text: _Text, output: Path, keep: bool = False
) -> list[str]:
    """If `keep`, return each line's best translation."""
    from nmt.compression import open_bytes
    from nmt.decoding.bulk import fairseq_summary, translate_chunks
    from nmt.decoding.resumable import translate_to_file
    from nmt_cli.destination import STANDARD_STREAM, is_ordinary_file, writer
    from nmt_cli.display import QuietDisplay

    from_stdin = text.source == STANDARD_STREAM
    name = "stdin" if from_stdin else str(text.source)
    summarised = text.references if job.format == "fairseq" else None
    files = [text.source, text.prefixes]
    stdin = contextlib.nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    best: list[str] = []
    with stdin if from_stdin else open_bytes(text.source) as stream:
        typed, chunks = stream.isatty(), text.chunks(stream, name, job.chunk_lines)
        models = " and ".join(map(str, job.models))
        call.display.note(f"Translating {name} with {models}.{' Ctrl-D ends.' * typed}")
        rereadable = not from_stdin and all(path.is_file() for path in files if path)
        if rereadable and is_ordinary_file(output) and not (keep or summarised):
            translate_to_file(job, chunks, output.resolve(), [*files, text.encoding], call.display)
            call.display.note(f"Wrote {output}.")
            return best
        with writer(output, call.display) as write:
            for translated in translate_chunks(
                job, chunks, QuietDisplay() if typed else call.display
            ):
                write(translated.formatted)
                best += translated.best if keep or summarised else []
            if summarised:
                write(fairseq_summary(job, text.split, best, summarised))
    return best
