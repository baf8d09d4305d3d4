"""Reproduce a table of the paper, from download to scores."""

import dataclasses
import os
import sys
from pathlib import Path

import click
import torch

from nmt.corpus.prepared import is_prepared
from nmt.errors import Interrupted, NmtError, suggest
from nmt.storage.files import cache_folder, check_free_space
from nmt.storage.workspace import Workspace
from reproduce import output, stand_ins, tables
from reproduce.estimate import estimate
from reproduce.experiment import Experiment, Lab, StoppedError


@click.command(help=__doc__)
@click.argument("table", type=click.Choice(list(tables.SCALES)))
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--scale", type=click.Choice(["full", "multi30k", "smoke"]), default="full")
@click.option("--cell", "cells", multiple=True, help="Run only this cell; `none` just prints.")
@click.option("--wsj", type=click.Path(exists=True), help="Your Penn Treebank folder.")
@click.option("--parsed", type=click.Path(), help="Machine-parsed trees, for wsj-semi.")
@click.option("--workdir", envvar="NMT_WORKDIR", default=".", type=click.Path(path_type=Path))
def main(
    table: str,
    settings: tuple[str, ...],
    scale: str,
    cells: tuple[str, ...],
    wsj: str | None,
    parsed: str | None,
    workdir: Path,
) -> None:
    if scale not in tables.SCALES[table]:
        raise click.UsageError(f"{table} has the scales {', '.join(tables.SCALES[table])}.")
    lab, stem = Lab(Workspace(workdir), []), workdir / "tables" / f"{table}-{scale}"
    if scale == "smoke":
        folder = workdir / "smoke" / "stand-ins"
        wsj, parsed = map(str, stand_ins.write_all(folder))
        lab, os.environ["NMT_MIRROR"] = Lab(Workspace(folder.parent), [folder]), str(folder)
    trees = {
        "wsj": {"wsj": wsj} if wsj else {},
        "wsj-semi": {"wsj": wsj, "train": parsed} if wsj and parsed else {},
    }
    everything = tables.experiments(table, scale, trees)
    try:
        chosen = [
            dataclasses.replace(experiment, settings=[*experiment.settings, *settings])
            for experiment in _choose(lab, table, everything, cells)
        ]
        for experiment in chosen:
            lab.check(experiment)
        if left := [experiment for experiment in chosen if not lab.result(experiment)]:
            _check_means(lab, table, scale, left)
        try:
            _carry_out(lab, left)
        finally:  # The finished cells are shown even if another one failed.
            _show(lab, table, scale, everything, stem)
    except NmtError as error:
        raise click.ClickException(str(error)) from None
    except Interrupted as interrupted:
        click.echo("Run the same command to continue.", err=True)
        sys.exit(128 + interrupted.signal)


def _carry_out(lab: Lab, experiments: list[Experiment]) -> None:
    # All data is prepared first, so that no download fails after days of training.
    for experiment in {each.corpus: each for each in experiments}.values():
        lab.prepare(experiment)
    failed = []
    for experiment in experiments:
        try:
            lab.carry_out(experiment)
        except StoppedError:
            raise
        except (NmtError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            failed.append(experiment.run)
    if failed:
        raise NmtError(f"These runs failed, for the reasons given above: {', '.join(failed)}.")


def _show(lab: Lab, table: str, scale: str, everything: dict[str, Experiment], stem: Path) -> None:
    results = {
        name: (result := lab.result(each)) and result | {"deviations": lab.deviations(each)}
        for name, each in everything.items()
    }
    output.publish(tables.build(table, scale, results), results, stem)
    click.echo(f"Wrote {stem}.md and {stem}.json.", err=True)


def _choose(
    lab: Lab, table: str, everything: dict[str, Experiment], cells: tuple[str, ...]
) -> list[Experiment]:
    if unknown := set(cells) - {*everything, "none"}:
        raise NmtError(f"{table} has no cell {min(unknown)}. {suggest(min(unknown), everything)}")
    chosen = {name: each for name, each in everything.items() if name in cells or not cells}
    for name, experiment in list(chosen.items()):
        folder = lab.workspace.corpus_folder(experiment.corpus)
        if table == "table4" and not (experiment.prepare_options or is_prepared(folder)):
            needs = "WSJ=FOLDER" if name == "wsj" else "WSJ=FOLDER and PARSED=PATH"
            if name == "wsj" or cells:
                raise NmtError(f"{name} needs {needs}. Without a treebank, try SCALE=smoke.")
            click.echo(f"Leaving out {name}, which needs {needs}.", err=True)
            del chosen[name]
    return list(chosen.values())


def _check_means(lab: Lab, table: str, scale: str, experiments: list[Experiment]) -> None:
    needs = estimate(lab, experiments, os.environ.get("NMT_MIRROR"))
    click.echo(needs, err=True)
    if scale == "full" and not torch.cuda.is_available():
        smaller = [f"make reproduce-{table} SCALE={name}" for name in tables.SCALES[table][1:]]
        smaller = list(dict.fromkeys([*smaller, "make reproduce-table3 SCALE=multi30k"]))
        raise NmtError("PyTorch sees no GPU. These suit a CPU:\n  " + "\n  ".join(smaller))
    check_free_space(
        [(lab.workspace.root, needs.workspace_bytes), (cache_folder(), needs.cache_bytes)]
    )


if __name__ == "__main__":
    main(prog_name="python -m reproduce")
