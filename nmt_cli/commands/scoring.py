"""Define the command `score`."""

from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli import completion
from nmt_cli.options import (
    PATH,
    Invocation,
    command,
    corpora_option,
    device_option,
    encoding_option,
    or_stdin,
    prose,
    shorthand,
    source_lang_option,
)

FILE = click.Path(allow_dash=True, path_type=Path)
# These options apply only to the translations of one text, and not to a table.
_OF_ONE_TEXT = (
    *("hypotheses", "references", "source", "encoding"),
    *("by_sentence", "by_length", "report"),
)


@click.command()
@click.option(
    "--run",
    metavar="NAME",
    multiple=True,
    shell_complete=completion.runs,
    help="The run; by default the last one trained. Repeat it for a table.",
)
@click.option(
    "--model",
    type=PATH,
    multiple=True,
    help="A model folder to put into the table. With --log-prob, several are an ensemble.",
)
@corpora_option("A corpus whose splits to use; by default those of the runs. May be repeated.")
@click.option(
    "--split",
    metavar="NAME",
    multiple=True,
    help="The split to score; by default the last one translated. For a table, repeat it, or give "
    "all for every test set.",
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
@source_lang_option
@shorthand(
    "-t",
    "--target-lang",
    key="score.language",
    type=prose,
    metavar="LANG",
    help="The translations' language; by default the run's, or the one in the reference's name. "
    "It also chooses among the directions of a multilingual corpus.",
)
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
@device_option
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@command()
def score(call: Invocation, log_prob: bool, as_json: bool, **options: Any) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date. Several runs, models, splits or directions make a table:

    \b
      nmt score --run A --run B --model M --split all

    So does a multilingual run. --model without any of that, and without --metric, implies
    --log-prob.
    """
    given = [name for name, value in options.items() if value] + list(call.common["overrides"])
    if not log_prob and (splits := _splits_for_a_table(call, given, options)):
        _refuse(given, _OF_ONE_TEXT, "a table of runs and models")
        _score_as_table(call, splits, as_json, options)
    else:
        _score_one_text(call, given, log_prob or "model" in given, as_json, options)


def _splits_for_a_table(
    call: Invocation, given: list[str], options: dict[str, Any]
) -> tuple[str, ...]:
    """Return the splits to score as a table, or none if one text is to be scored."""
    splits: tuple[str, ...] = options["split"]
    languages = options["source_lang"], call.common["overrides"].get("score.language")
    has_several = any(len(set(options[name])) > 1 for name in ("run", "split", "corpus"))
    if has_several or "markdown" in given or any("," in str(each) for each in languages):
        return splits or ("all",)
    if "model" in given:
        is_by_metrics = {"run", "confidence", "score.metrics", "score.test"} & set(given)
        return splits or ("all",) if is_by_metrics or "all" in splits else ()
    if "hypotheses" in given:
        return ()
    if "corpus" in given:
        return splits or ("all",)

    from nmt.api.score_table import split_for_table  # A late import keeps --help quick.

    run, split = (next(iter(options[name]), None) for name in ("run", "split"))
    found = split_for_table(run, split, call.common["workdir"])
    if not found or (found != "all" and any(name in _OF_ONE_TEXT for name in given)):
        return ()
    return (found,)


def _score_one_text(
    call: Invocation, given: list[str], by_model: bool, as_json: bool, options: dict[str, Any]
) -> None:
    for name in ("run", "split", "corpus"):
        if len(values := dict.fromkeys(options[name])) > 1:
            raise nmt.NmtError(f"`{name}` takes one value here, but got {' and '.join(values)}.")
        options[name] = next(iter(values), None)
    _refuse_clashes(given, by_model, options)
    (_score_by_model if by_model else _score_by_metrics)(call, as_json, options)


def _refuse(given: list[str], names: tuple[str, ...], other: str) -> None:
    if name := next((name for name in given if name in names), None):
        raise nmt.NmtError(f"`{name}` cannot go with {other}.")


def _refuse_clashes(given: list[str], by_model: bool, options: dict[str, Any]) -> None:
    displays = [name for name in given if name in ("confidence", "by_sentence", "by_length")]
    if len(displays) > 1:
        raise nmt.NmtError(f"`{displays[0]}` cannot go with `{displays[1]}`.")
    if "score.test" in given and len(options["hypotheses"]) < 2:
        raise nmt.NmtError("--test compares systems, so it needs several --hyp files or runs.")
    if options["report"] == Path("-"):
        raise nmt.NmtError("--report needs a file, since the scores go to stdout.")
    if by_model:
        settings = [
            name for name in given if name.startswith("score.") and name != "score.language"
        ]
        _refuse(given, ("report", "confidence", "by_length", "markdown", *settings), "--log-prob")
    elif name := next((n for n in given if n in ("device", "corpus", "corpus.name")), None):
        raise nmt.NmtError(f"`{name}` only goes with --log-prob, or with a table.")


def _with_target_lang(call: Invocation) -> dict[str, Any]:
    """Return the common keywords for a function that takes -t as a direction, not as a setting."""
    overrides = dict(call.common["overrides"])
    language = overrides.pop("score.language", None)
    return call.common | {"overrides": overrides, "target_lang": language}


def _score_as_table(
    call: Invocation, splits: tuple[str, ...], as_json: bool, options: dict[str, Any]
) -> None:
    if as_json and options["markdown"]:
        raise nmt.NmtError("--json cannot go with --markdown.")
    # click keeps the options in the order in which they were first typed.
    systems = [each for name in options if name in ("run", "model") for each in options[name]]
    passed_on = {key: options[key] for key in ("corpus", "source_lang", "confidence", "device")}
    table = nmt.score_table(systems, split=splits, **passed_on, **_with_target_lang(call))
    text = (
        table.as_json() if as_json else table.as_markdown() if options["markdown"] else str(table)
    )
    call.display.write_lines([text])


def _score_by_metrics(call: Invocation, as_json: bool, options: dict[str, Any]) -> None:
    from nmt.scoring.report import length_lines, score_lines, sentence_lines

    systems, references = (
        [or_stdin(path) for path in options[key]] for key in ("hypotheses", "references")
    )
    passed_on = {
        key: options[key]
        for key in ("run", "split", "source_lang", "confidence", "report", "encoding")
    }
    source = or_stdin(options["source"])
    if source and not (options["by_length"] or options["report"]):
        call.display.warn("--source is only checked for its length. See --by-length and --report.")
    comparison = nmt.compare(systems, references, source=source, **passed_on, **call.common)
    show = sentence_lines if options["by_sentence"] else score_lines
    call.display.write_lines((length_lines if options["by_length"] else show)(comparison, as_json))
    if not systems:
        run = ["--run", options["run"]] if options["run"] else []
        language = call.common["overrides"].get("score.language")
        call.next_command("generate", *run, *(["-t", language] if language else []), "--input", "-")


def _score_by_model(call: Invocation, as_json: bool, options: dict[str, Any]) -> None:
    from nmt.scoring.report import likelihood_lines

    source, targets = options["source"], [*options["hypotheses"], *options["references"]]
    if len(targets) != (1 if source else 0) or Path("-") in [source, *targets]:
        raise nmt.NmtError(
            "For --log-prob, give a --split, or two files: --source, and one --hyp or --ref."
        )
    passed_on = {
        key: options[key]
        for key in ("run", "model", "corpus", "split", "source_lang", "encoding", "device")
    }
    pairs = nmt.log_probs(
        source, targets[0] if targets else None, **passed_on, **_with_target_lang(call)
    )
    call.display.write_lines(likelihood_lines(pairs, options["by_sentence"], as_json))
    if options["model"] and not source:
        call.display.note("For BLEU and chrF in place of this, add --split all.")
