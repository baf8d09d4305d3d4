"""score."""

from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli.options import (
    Invocation,
    command,
    corpus_option,
    device_option,
    encoding_option,
    models_option,
    or_stdin,
    run_option,
    shorthand,
)

FILE = click.Path(allow_dash=True, path_type=Path)


@click.command()
@run_option
@click.option(
    "--split", metavar="NAME", help="The run's split to score; by default the last one translated."
)
@click.option(
    "--hyp",
    "hypotheses",
    type=FILE,
    multiple=True,
    help="A file of translations, or - for stdin. Repeat it to compare systems with the first.",
)
@click.option(
    "--ref",
    "references",
    type=FILE,
    multiple=True,
    help="A file of references. Repeat it for several.",
)
@click.option("--source", "--src", type=FILE, help="The file that was translated.")
@shorthand(
    "--metric",
    key="score.metrics",
    metavar="NAME",
    help="bleu, chrf, chrf++, ter, paper-bleu, lc-tok-bleu, brackets or a plug-in metric.",
)
@shorthand("-t", "--target-lang", key="score.language", metavar="LANG")
@click.option("--confidence", is_flag=True, help="Give confidence intervals for a single system.")
@shorthand("--test", key="score.test")
@click.option("--by-sentence", is_flag=True, help="Print a score for each sentence.")
@click.option("--by-length", is_flag=True, help="Print a score for each range of source lengths.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write an HTML page that compares the systems sentence by sentence.",
)
@click.option(
    "--log-prob", is_flag=True, help="Give a model's log-probability of the pairs, and no metric."
)
@models_option
@corpus_option
@device_option
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@command()
def score(call: Invocation, log_prob: bool, as_json: bool, **options: Any) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date. --model implies --log-prob.
    """
    given = [name for name, value in options.items() if value] + list(call.common["overrides"])
    by_model = log_prob or "model" in given
    _refuse_clashes(given, by_model, options)
    if by_model:
        _score_by_model(call, as_json, options)
    else:
        _score_by_metrics(call, as_json, options)


def _refuse_clashes(given: list[str], by_model: bool, options: dict[str, Any]) -> None:
    displays = [name for name in given if name in ("confidence", "by_sentence", "by_length")]
    if len(displays) > 1:
        raise nmt.NmtError(f"`{displays[0]}` cannot go with `{displays[1]}`.")
    if "score.test" in given and len(options["hypotheses"]) < 2:
        raise nmt.NmtError("--test compares systems, so it needs several --hyp files.")
    if options["report"] == Path("-"):
        raise nmt.NmtError("--report needs a file, since the scores go to stdout.")
    for name in given:
        is_for_metrics = name in ("report", "confidence", "by_length") or name.startswith("score.")
        if by_model and is_for_metrics:
            raise nmt.NmtError(f"`{name}` cannot go with --log-prob.")
        if not by_model and name in ("device", "corpus.name"):
            raise nmt.NmtError(f"`{name}` only goes with --log-prob.")


def _score_by_metrics(call: Invocation, as_json: bool, options: dict[str, Any]) -> None:
    from nmt.scoring.report import length_lines, score_lines, sentence_lines

    systems, references = (
        [or_stdin(path) for path in options[key]] for key in ("hypotheses", "references")
    )
    passed_on = {key: options[key] for key in ("run", "split", "confidence", "report", "encoding")}
    source = or_stdin(options["source"])
    if source and not (options["by_length"] or options["report"]):
        call.display.warn("--source is only checked for its length. See --by-length and --report.")
    comparison = nmt.compare(systems, references, source=source, **passed_on, **call.common)
    show = sentence_lines if options["by_sentence"] else score_lines
    call.display.write_lines((length_lines if options["by_length"] else show)(comparison, as_json))
    if not systems:
        run = ["--run", options["run"]] if options["run"] else []
        call.next_command("generate", *run, "--input", "-")


def _score_by_model(call: Invocation, as_json: bool, options: dict[str, Any]) -> None:
    from nmt.scoring.report import likelihood_lines

    source, targets = options["source"], [*options["hypotheses"], *options["references"]]
    if len(targets) != (1 if source else 0) or Path("-") in [source, *targets]:
        raise nmt.NmtError(
            "For --log-prob, give a --split, or two files: --source, and one --hyp or --ref."
        )
    passed_on = {key: options[key] for key in ("run", "model", "split", "encoding", "device")}
    pairs = nmt.log_probs(source, targets[0] if targets else None, **passed_on, **call.common)
    call.display.write_lines(likelihood_lines(pairs, options["by_sentence"], as_json))
