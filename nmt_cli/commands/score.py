from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nmt_cli.options import (
    command,
    corpus_option,
    device_option,
    encoding_option,
    models_option,
    run_option,
    shorthand,
)

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation

FILE = click.Path(allow_dash=True, path_type=Path)


@click.command()
@run_option
@click.option(
    "--split", metavar="NAME", help="The run's split; by default the last one translated."
)
@click.option(
    "--hyp",
    "hyps",
    type=FILE,
    multiple=True,
    help="Translations, or - for stdin. Repeat it to compare systems with the first.",
)
@click.option("--ref", "refs", type=FILE, multiple=True, help="References. Repeat it for several.")
@click.option("--source", "--src", type=FILE, help="The text that was translated.")
@shorthand(
    "--metric",
    key="score.metrics",
    multiple=True,
    metavar="NAME",
    help="bleu, chrf, chrf++, ter, paper-bleu, lc-tok-bleu or brackets. May be repeated.",
)
@shorthand("-t", "--target-lang", key="score.language", metavar="LANG", help="Picks the tokeniser.")
@click.option("--confidence", is_flag=True, help="Give intervals for a single system too.")
@shorthand("--test", key="score.test", metavar="bootstrap|randomisation", help="For the p-values.")
@click.option("--by-sentence", is_flag=True, help="Print each sentence's scores instead.")
@click.option("--by-length", is_flag=True, help="Print the scores by source length instead.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page that compares sentence by sentence.",
)
@click.option(
    "--log-prob", is_flag=True, help="Give a model's log-probability of the pairs instead."
)
@models_option
@corpus_option
@device_option
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@command
def score(call: Invocation, log_prob: bool, **options: Any) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date. --model implies --log-prob.
    """
    call.uses("score.", "corpus.name")
    by_model = log_prob or options["models"]
    given = {f"--{name.replace('_', '-')}": value for name, value in options.items()} | call.given
    clashes = [
        ("--by-sentence", "--by-length"),
        ("--confidence", "--by-sentence"),
        ("--confidence", "--by-length"),
    ]
    for first, second in clashes:
        if given[first] and given[second]:
            raise click.UsageError(f"{first} cannot go with {second}.")
    if "score.test" in given and len(options["hyps"]) < 2:
        raise click.UsageError("--test compares systems, so it needs several --hyp files.")
    for_metrics = ["--report", "--confidence", "--by-length", *(k for k in given if "score." in k)]
    for name in filter(given.get, for_metrics if by_model else ["--device", "corpus.name"]):
        raise click.UsageError(
            f"{name} {'cannot go' if by_model else 'only goes'} with --log-prob."
        )
    unused = ("report", "confidence", "by_length") if by_model else ("models", "device")
    own = {name: value for name, value in options.items() if name not in unused}
    (_score_by_model if by_model else _score_by_metrics)(call, **own)


def _score_by_metrics(
    call: Invocation,
    run: str | None,
    split: str | None,
    hyps: tuple[Path, ...],
    refs: tuple[Path, ...],
    source: Path | None,
    confidence: bool,
    by_sentence: bool,
    by_length: bool,
    report: Path | None,
    encoding: str | None,
    as_json: bool,
) -> None:
    from nmt.runs.translations import corpus_of, ensure_translated, last_translated_split
    from nmt.scoring.comparison import Comparison
    from nmt.scoring.report import render_report
    from nmt.scoring.result import Text
    from nmt.scoring.tables import length_lines, score_lines, sentence_lines
    from nmt.scoring.tokeniser import language_in_name
    from nmt_cli.destination import STANDARD_STREAM, protect, writer

    if hyps and (run or split or not refs):
        raise click.UsageError("--hyp needs --ref, and takes no --run or --split.")
    if report == STANDARD_STREAM:
        raise click.UsageError("--report needs a file, since the scores go to stdout.")
    if hyps and by_length and not source:
        raise click.UsageError("--by-length needs --source, the text that was translated.")
    without_run = hyps or (call.print_config and not call.has_run(run))
    chosen = None if without_run else call.choose_run(run)
    config = call.config_of(chosen)
    call.stop_to_print(config)
    if chosen:
        corpus = corpus_of(chosen, call.workspace)
        split = split or last_translated_split(chosen) or corpus.first_test_set
        corpus.warn_if_stale(split, call.display)
        refs = refs or corpus.files(split)[1:]
        source = source or (corpus.files(split)[0] if by_length or report else None)
        hyps = (ensure_translated(chosen, corpus, split, call.display),)
        call.display.note(f"Scoring {hyps[0]} against {', '.join(map(str, refs))}.")

    def read(path: Path) -> Text:
        if path == STANDARD_STREAM:
            return Text.from_stream(sys.stdin.buffer, "stdin", encoding)
        return Text.read(path, encoding)

    language = config.corpus.target_lang if chosen else language_in_name(refs[0])
    settings = dataclasses.replace(config.score, language=config.score.language or language)
    systems, references = list(map(read, hyps)), list(map(read, refs))
    comparison = Comparison.of(
        systems, references, read(source) if source else None, settings, call.display
    )
    in_detail = by_sentence or by_length
    scores = (
        comparison.scores(confidence or len(hyps) > 1, call.display)
        if report or not in_detail
        else []
    )
    if report:
        protect(report, [*hyps, *refs, source])
        with writer(report, call.display) as write:
            write(render_report(comparison, scores).encode())
    details = sentence_lines if by_sentence else length_lines
    lines = details(comparison, as_json) if in_detail else score_lines(comparison, scores, as_json)
    call.display.result("".join(f"{line}\n" for line in lines).encode(errors="replace"))
    if chosen:
        call.next_command("generate", "--run", chosen.name, "--input", "-")


def _score_by_model(
    call: Invocation,
    run: str | None,
    split: str | None,
    hyps: tuple[Path, ...],
    refs: tuple[Path, ...],
    source: Path | None,
    by_sentence: bool,
    models: tuple[Path, ...],
    device: str | None,
    encoding: str | None,
    as_json: bool,
) -> None:
    from nmt.decoding.likelihood import likelihood_lines
    from nmt.decoding.loading import load_line_translator
    from nmt.text import read_file_blocks, read_lines

    chosen, model = call.choose_model(run, models[0] if models else None)
    files = [*([source] if source else []), *hyps, *refs]
    if not files:
        _, corpus = call.choose_corpus_for(chosen, model)
        files = list(corpus.files(split or corpus.first_test_set))
    elif split or not source or len(files) != 2 or Path("-") in files:
        raise click.UsageError(
            "For --log-prob, give a --split, or two files: --source, and one --hyp or --ref."
        )
    call.display.note(f"Scoring {files[1]} as the translation of {files[0]} with {model}.")
    translator = load_line_translator([model, *models[1:]], device, {}, call.display)
    sources, targets = read_file_blocks(files[0], encoding), read_lines(files[1], encoding)
    for line in likelihood_lines(translator, sources, targets, by_sentence, as_json):
        call.display.result(f"{line}\n".encode())
