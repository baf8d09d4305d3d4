"""Define the command `score`."""

from pathlib import Path
from typing import Any

import click

import nmt
from nmt_cli.options import (
    FILE,
    Invocation,
    command,
    corpora_option,
    device_option,
    encoding_option,
    make_models_option,
    make_run_option,
    or_stdin,
    prose,
    shorthand,
    source_lang_option,
)

_PATH_OR_STDIN = click.Path(allow_dash=True, path_type=Path)


@click.command()
@make_run_option(
    multiple=True,
    help="The run; by default the last one trained. Repeat it for a table, or give a pattern "
    "such as 'base-*', whose runs are grouped by seed.",
)
@make_models_option(
    help="A model folder to put into the table. With --log-prob, several are an ensemble."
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
    type=_PATH_OR_STDIN,
    multiple=True,
    help="A file of translations, or - for stdin. Repeat it to compare systems with the first.",
)
@click.option(
    "--ref",
    "references",
    type=_PATH_OR_STDIN,
    multiple=True,
    help="A file of references. Repeat it for several.",
)
@click.option("--source", "--src", type=_PATH_OR_STDIN, help="The file that was translated.")
@shorthand(
    "--metric",
    key="score.metrics",
    metavar="NAME",
    help="bleu, chrf, chrf++, ter, spbleu, comet, comet-qe, paper-bleu, lc-tok-bleu, char-bleu, "
    "brackets or a plug-in metric.",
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
    type=FILE,
    help="Also write an HTML page that compares the systems sentence by sentence.",
)
@click.option(
    "--log-prob", is_flag=True, help="Give a model's log-probability of the pairs, and no metric."
)
@device_option
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@click.option("--latex", is_flag=True, help="Print the table for LaTeX's booktabs package.")
@command()
def score(call: Invocation, as_json: bool, **options: Any) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date. Several runs, models, splits or directions make a table:

    \b
      nmt score --run A --run B --model M --split all

    So does a multilingual run. --model without any of that, and without --metric, implies
    --log-prob.
    """
    from nmt.scoring import report  # A late import keeps --help quick.
    from nmt.scoring.comparison import Comparison

    forms = "by_sentence", "by_length", "markdown", "latex"
    shown_as = [name for name in forms if options.pop(name)]
    if len(shown_as) > 1 or (as_json and {"markdown", "latex"} & set(shown_as)):
        raise nmt.NmtError(
            f"`{shown_as[1] if shown_as[1:] else 'json'}` cannot go with `{shown_as[0]}`."
        )
    if options["report"] == Path("-"):
        raise nmt.NmtError("--report needs a file, since the scores go to stdout.")
    # click keeps the options in the order in which they were first typed.
    systems = [
        each for key in list(options) if key in ("run", "model") for each in options.pop(key)
    ]
    for key in ("hypotheses", "references"):
        options[key] = list(map(or_stdin, options[key]))
    options["source"] = or_stdin(options["source"])
    result = call(nmt.evaluate, systems, shown_as=next(iter(shown_as), None), **options)

    if isinstance(result, nmt.ScoreTable):
        marked_up = result.as_latex if "latex" in shown_as else result.as_markdown
        text = result.as_json() if as_json else marked_up() if shown_as else str(result)
        call.display.write_lines([text])
    elif isinstance(result, Comparison):
        show = report.sentence_lines if "by_sentence" in shown_as else report.score_lines
        show = report.length_lines if "by_length" in shown_as else show
        call.display.write_lines(show(result, as_json))
        if not options["hypotheses"]:
            run = ["--run", *systems[:1]] if systems else []
            language = call.common["overrides"].get("score.language")
            call.next_command(
                "generate", *run, *(["-t", language] if language else []), "--input", "-"
            )
    else:
        call.display.write_lines(report.likelihood_lines(result, bool(shown_as), as_json))
        if any(isinstance(each, Path) for each in systems) and not options["source"]:
            call.display.note("For BLEU and chrF in place of this, add --split all.")
