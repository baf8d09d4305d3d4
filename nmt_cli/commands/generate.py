from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from nmt_cli.options import (
    command,
    corpus_option,
    device_option,
    encoding_option,
    model_option,
    run_option,
    shorthand,
)

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation

FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
STANDARD_STREAM = Path("-")


@click.command()
@run_option
@model_option
@click.option("-i", "--input", "source", type=FILE, help="Text to translate, or - for stdin.")
@click.option("--split", metavar="NAME", help="Without --input, translate this; by default test.")
@corpus_option
@click.option("-o", "--output", type=FILE, help="Write here in place of stdout.")
@shorthand("--beam", key="search.beam", type=int, help="Beam size; 1 is greedy search.")
@shorthand("--lenpen", key="search.lenpen", type=float, help="Larger gives longer output.")
@shorthand("--batch-size", key="search.batch_size", type=int, help="Sentences in a batch.")
@shorthand("--max-tokens", key="search.max_tokens", type=int, help="Source tokens in a batch.")
@encoding_option
@device_option
@command
def generate(
    call: Invocation,
    run: str | None,
    model: Path | None,
    source: Path | None,
    split: str | None,
    output: Path | None,
    encoding: str | None,
    device: str | None,
) -> None:
    """Translate raw text, line for line.

    Without --input, it translates the corpus's test split and keeps a copy in the run for
    `nmt score`. Search settings default to those stored with the model.
    """
    from nmt.corpus.prepared import Corpus
    from nmt.model.config import read_model_config
    from nmt.runs.translations import corpus_of, translate_split
    from nmt_cli.allocator import keep_freed_memory

    call.uses("search.", "corpus.name")
    if source and (split or "corpus.name" in call.given):
        raise click.UsageError("Give --input, or --split and --corpus, not both.")
    chosen, model = call.choose_model(run, model)
    keep_freed_memory()

    if source:
        with _writer(call, output, [source]) as write:
            _translate_stream(call, model, source, encoding, device, write)
        return

    own = chosen.read_config().corpus.name if chosen else None
    if chosen and call.given.get("corpus.name", own) == own:
        corpus = corpus_of(chosen, call.workspace)
    else:
        call.choose_corpus()
        chosen, corpus = None, Corpus.open(call.workspace, call.given["corpus.name"])
        trained = read_model_config(model)
        if mismatch := corpus.mismatch(model, trained.source_lang, trained.target_lang):
            call.display.warn(mismatch)
    split = split or corpus.first_test_set
    source, reference = corpus.files(split)
    corpus.warn_if_stale(split, call.display)
    with _writer(call, output, [*corpus.all_files(), *corpus.original_files()]) as write:
        if chosen:
            kept = translate_split(
                chosen, corpus, split, call.section("search"), device, call.display
            )
            write(kept.read_bytes())
        else:
            _translate_stream(call, model, source, None, device, write)
    if chosen:
        call.display.note(f"Wrote {kept}.")
        call.next_command("score", "--run", chosen.name)
    else:
        call.next_command("score", "--hyp", output or "-", "--ref", reference)


def _translate_stream(
    call: Invocation,
    model: Path,
    source: Path,
    encoding: str | None,
    device: str | None,
    write: Callable[[bytes], object],
) -> None:
    from nmt.compression import open_bytes
    from nmt.decoding.translator import load_line_translator
    from nmt.text import encode_lines, read_blocks
    from nmt_cli.display import QuietDisplay

    from_stdin = source == STANDARD_STREAM
    name = "stdin" if from_stdin else str(source)
    stdin = contextlib.nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    with stdin if from_stdin else open_bytes(source) as stream:
        typed = stream.isatty()
        display = QuietDisplay() if typed else call.display
        translator = load_line_translator(model, device, call.section("search"), display)
        call.display.note(f"Translating {name} with {model}.{' Ctrl-D ends.' * typed}")
        for translations in translator.stream(read_blocks(stream, name, encoding)):
            write(encode_lines(translations))


@contextlib.contextmanager
def _writer(
    call: Invocation, output: Path | None, protected: list[Path]
) -> Iterator[Callable[[bytes], object]]:
    from nmt.errors import NmtError
    from nmt.storage import new_file

    if output is None or output == STANDARD_STREAM:
        yield call.display.result
    elif output.resolve() in [path.resolve() for path in protected]:
        raise NmtError(f"--output {output} would overwrite the text itself. Choose another name.")
    elif output.exists() and (not output.is_file() or output.parent == Path("/dev")):
        with output.open("ab", buffering=0) as pipe:  # Such as /dev/stdout: not ours to replace.
            yield pipe.write
    else:
        with new_file(output.resolve()) as stream:
            yield stream.write
        call.display.note(f"Wrote {output}.")
