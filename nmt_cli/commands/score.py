from __future__ import annotations

import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, encoding_option, run_option, shorthand

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation


@click.command()
@run_option
@click.option(
    "--split", metavar="NAME", help="The run's split; by default the last one translated."
)
@click.option(
    "--hyp", type=click.Path(allow_dash=True, path_type=Path), help="Translations, or - for stdin."
)
@click.option(
    "--ref",
    "refs",
    type=click.Path(path_type=Path),
    multiple=True,
    help="References, line for line. Repeat it for several.",
)
@shorthand(
    "--metric",
    key="score.metrics",
    multiple=True,
    metavar="NAME",
    help="bleu, chrf, paper-bleu, lc-tok-bleu or brackets. May be repeated.",
)
@shorthand("-t", "--target-lang", key="score.language", metavar="LANG", help="Picks the tokeniser.")
@encoding_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@command
def score(
    call: Invocation,
    run: str | None,
    split: str | None,
    hyp: Path | None,
    refs: tuple[Path, ...],
    encoding: str | None,
    as_json: bool,
) -> None:
    """Score translations with sacreBLEU and chrF, or by another metric.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date.
    """
    from nmt.runs.translations import corpus_of, ensure_translated, last_translated_split
    from nmt.scoring.metrics import score as score_texts
    from nmt.scoring.result import Text

    call.uses("score.")
    if hyp and (run or split or not refs):
        raise click.UsageError("--hyp needs --ref, and takes no --run or --split.")
    without_run = hyp or (call.print_config and not call.has_run(run))
    chosen = None if without_run else call.choose_run(run)
    config = call.config_of(chosen)
    call.stop_to_print(config)

    if chosen:
        corpus = corpus_of(chosen, call.workspace)
        split = split or last_translated_split(chosen) or corpus.first_test_set
        corpus.warn_if_stale(split, call.display)
        refs = refs or corpus.files(split)[1:]
        hyp = ensure_translated(chosen, corpus, split, call.display)
        call.display.note(f"Scoring {hyp} against {', '.join(map(str, refs))}.")
    assert hyp
    hypotheses = (
        Text.from_stream(sys.stdin.buffer, "stdin", encoding)
        if hyp == Path("-")
        else Text.read(hyp, encoding)
    )
    language = config.corpus.target_lang if chosen else _language_in_name(refs[0])
    settings = dataclasses.replace(config.score, language=config.score.language or language)
    scores = score_texts(
        hypotheses, [Text.read(ref, encoding) for ref in refs], settings, call.display
    )

    lines = [f"{score}  {score.signature}" for score in scores.values()]
    if as_json:
        entries = {
            name: {"score": score.score, "signature": score.signature, **score.figures}
            for name, score in scores.items()
        }
        lines = [json.dumps(entries)]
    call.display.result("".join(f"{line}\n" for line in lines).encode())
    if chosen:
        call.next_command("generate", "--run", chosen.name, "--input", "-")


def _language_in_name(path: Path) -> str | None:
    from nmt.compression import without_compression

    ending = re.search(r"\.([a-z]{2}([-_][A-Za-z]{2,4})?)(\.txt)?$", without_compression(path.name))
    return ending[1] if ending else None
