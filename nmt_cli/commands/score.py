from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, run_option, shorthand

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
    "--metric", key="score.metrics", multiple=True, metavar="bleu|chrf", help="May be repeated."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@command
def score(
    call: Invocation,
    run: str | None,
    split: str | None,
    hyp: Path | None,
    refs: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Score translations with sacreBLEU and chrF.

    Without --hyp, it scores the run's translations of its test split, and makes them first if
    they are missing or out of date.
    """
    from nmt.runs.translations import corpus_of, ensure_translated, last_translated_split
    from nmt.scoring.metrics import Text
    from nmt.scoring.metrics import score as score_texts

    call.uses("score.")
    if hyp and (run or split or not refs):
        raise click.UsageError("--hyp needs --ref, and takes no --run or --split.")
    without_run = hyp or (call.print_config and not call.has_run(run))
    chosen = None if without_run else call.choose_run(run)
    config = call.config_of(chosen)
    call.stop_to_print(config)

    if chosen:
        corpus = corpus_of(chosen, call.workspace)
        split = split or last_translated_split(chosen) or "test"
        refs = refs or corpus.files(split)[1:]
        hyp = ensure_translated(chosen, corpus, split, call.display)
        call.display.note(f"Scoring {hyp} against {', '.join(map(str, refs))}.")
    assert hyp
    hypotheses = Text.from_stream(sys.stdin.buffer, "stdin") if hyp == Path("-") else Text.read(hyp)
    scores = score_texts(hypotheses, [Text.read(ref) for ref in refs], config.score, call.display)

    if as_json:
        entries = {key: {"score": s.score, "signature": s.signature} for key, s in scores.items()}
        lines = [json.dumps(entries)]
    else:
        lines = [f"{s.name} = {s.score:.2f}  {s.signature}  {s.details}" for s in scores.values()]
    call.display.result("".join(f"{line.rstrip()}\n" for line in lines).encode())
    if chosen:
        call.next_command("generate", "--run", chosen.name, "--input", "-")
