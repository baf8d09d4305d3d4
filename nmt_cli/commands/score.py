from __future__ import annotations

import dataclasses
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nmt_cli.options import (
    command,
    device_option,
    encoding_option,
    models_option,
    run_option,
    shorthand,
)

if TYPE_CHECKING:
    from nmt.scoring.comparison import Comparison, Scores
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
@click.option("--report", type=FILE, help="Also write a page that compares sentence by sentence.")
@click.option(
    "--log-prob", is_flag=True, help="Give a model's log-probability of the pairs instead."
)
@models_option
@device_option
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@command
def score(call: Invocation, log_prob: bool, **options: Any) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date. --model implies --log-prob.
    """
    call.uses("score.")
    modes = {"--by-sentence": options["by_sentence"], "--by-length": options["by_length"]}
    if log_prob or options["models"]:
        others = {f"--{name}": options.pop(name) for name in ("report", "confidence")}
        others |= {"--by-length": options.pop("by_length"), "--metric": call.section("score")}
        for name in filter(others.get, others):
            raise click.UsageError(f"{name} cannot go with --log-prob or --model.")
        _score_by_model(call, **options)
    elif all(modes.values()):
        raise click.UsageError("Give --by-sentence or --by-length, not both.")
    elif options.pop("models") or options.pop("device"):
        raise click.UsageError("--device goes with --log-prob.")
    else:
        _score_by_metrics(call, **options)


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
    from nmt_cli.destination import STANDARD_STREAM, protect, writer

    if hyps and (run or split or not refs):
        raise click.UsageError("--hyp needs --ref, and takes no --run or --split.")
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

    language = config.corpus.target_lang if chosen else _language_in_name(refs[0])
    settings = dataclasses.replace(config.score, language=config.score.language or language)
    systems, references = list(map(read, hyps)), list(map(read, refs))
    comparison = Comparison.of(
        systems, references, read(source) if source else None, settings, call.display
    )
    in_detail = by_sentence or by_length
    scores = comparison.scores(confidence or len(hyps) > 1) if report or not in_detail else []
    if report:
        protect(report, [*hyps, *refs, source])
        with writer(report, call.display) as write:
            write(render_report(comparison, scores).encode())
    details = _sentence_lines if by_sentence else _length_lines
    lines = details(comparison, as_json) if in_detail else _score_lines(comparison, scores, as_json)
    call.display.result("".join(f"{line}\n" for line in lines).encode(errors="replace"))
    if chosen:
        call.next_command("generate", "--run", chosen.name, "--input", "-")


def _score_lines(comparison: Comparison, scores: list[Scores], as_json: bool) -> list[str]:
    from nmt.scoring.tables import aligned, as_values, system_rows

    if as_json:
        names = (system.name for system in comparison.systems)
        named = dict(zip(names, map(as_values, scores), strict=True))
        return [json.dumps(named if len(scores) > 1 else as_values(scores[0]))]
    if len(scores) == 1:
        return [f"{score}  {score.signature}" for score in scores[0].values()]
    signatures = [f"{score.name}: {score.signature}" for score in scores[0].values()]
    legend = "± is a 95% confidence interval, and * marks p < 0.05 against the first system."
    return [*aligned(system_rows(comparison, scores)), "", legend, *signatures]


def _sentence_lines(comparison: Comparison, as_json: bool) -> Iterator[str]:
    from nmt.scoring.tables import sentence_records

    records = sentence_records(comparison)
    if as_json:
        yield from map(json.dumps, records)
        return
    yield "\t".join(records[0])
    for record in records:
        yield "\t".join(f"{v:.2f}" if isinstance(v, float) else str(v) for v in record.values())


def _length_lines(comparison: Comparison, as_json: bool) -> Iterator[str]:
    from nmt.scoring.tables import aligned, length_records, length_rows

    yield from (
        map(json.dumps, length_records(comparison)) if as_json else aligned(length_rows(comparison))
    )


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
    from nmt.decoding.likelihood import Likelihood, stream_likelihoods
    from nmt.decoding.loading import load_line_translator
    from nmt.runs.translations import corpus_of
    from nmt.text import read_file_blocks, read_lines

    chosen, model = call.choose_model(run, models[0] if models else None)
    files = [*([source] if source else []), *hyps, *refs]
    if chosen and not files:
        corpus = corpus_of(chosen, call.workspace)
        files = list(corpus.files(split or corpus.first_test_set))
    elif split or not source or len(files) != 2:
        raise click.UsageError(
            "For --log-prob, give --source with one --hyp or --ref, or a run's --split."
        )
    call.display.note(f"Scoring {files[1]} as the translation of {files[0]} with {model}.")
    translator = load_line_translator([model, *models[1:]], device, {}, call.display)
    total = Likelihood()
    for pair in stream_likelihoods(
        translator, read_file_blocks(files[0], encoding), read_lines(files[1], encoding)
    ):
        total += pair
        if by_sentence:
            text = f"{pair.per_token:.4f}\t{pair.log_prob:.4f}\t{pair.tokens}"
            call.display.result(f"{json.dumps(vars(pair)) if as_json else text}\n".encode())
    if not by_sentence:
        text = f"perplexity = {total.perplexity:.2f} "
        text += f"(log_prob {total.log_prob:.2f}, tokens {total.tokens:,})"
        values = {"perplexity": {"score": total.perplexity, **vars(total)}}
        call.display.result(f"{json.dumps(values) if as_json else text}\n".encode())


def _language_in_name(path: Path) -> str | None:
    from nmt.compression import without_compression

    ending = re.search(r"\.([a-z]{2}([-_][A-Za-z]{2,4})?)(\.txt)?$", without_compression(path.name))
    return ending[1] if ending else None
