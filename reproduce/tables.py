"""Define each table's experiments at each scale, and turn their results into rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from reproduce.experiment import Experiment

PAPER = yaml.safe_load(Path(__file__).with_name("tables.yaml").read_text())
SCALES = {
    "table2": ("full", "smoke"),
    "table3": ("full", "multi30k", "smoke"),
    "table4": ("full", "smoke"),
}
NOT_RUN = "not run"

Results = Mapping[str, Mapping[str, Any] | None]  # The keys are the cells' names.


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[dict[str, Any]]  # A row maps each column to its value, or else to None.
    notes: list[str]


def experiments(
    table: str, scale: str, trees: Mapping[str, dict[str, Any]]
) -> dict[str, Experiment]:
    """Return each cell's experiment. `trees` has `nmt.prepare`'s keywords for each treebank."""
    # A stand-in corpus has a preset that extends the real one's, and shrinks each model.
    prefix = "smoke-" if scale == "smoke" else ""
    found = {}
    for name, cell in PAPER[table]["cells"].items():
        if table == "table2":
            corpus, model = f"{prefix}wmt14-{cell['pair']}", f"transformer_{cell['model']}"
            found[name] = Experiment(
                corpus, f"{corpus}-{model}", [f"model={model}"], ["paper-bleu", "bleu"]
            )
        elif table == "table3":
            found[name] = _variation(name, cell, scale)
        else:
            corpus = prefix + name
            found[name] = Experiment(
                corpus, corpus, [], ["brackets"], "test", {"best": 5}, trees[name]
            )
    return found


def _variation(name: str, cell: Mapping[str, Any], scale: str) -> Experiment:
    corpus = {"full": "wmt14-en-de", "multi30k": "multi30k-en-de", "smoke": "smoke-wmt14-en-de"}[
        scale
    ]
    model, settings = "transformer_tiny", cell["tiny"].split()
    if scale == "full":
        model, settings = (
            "transformer_big" if name == "big" else "transformer_base",
            cell["full"].split(),
        )
    # An unchanged model has the name of a bare `nmt train`, so Table 2's runs serve here too.
    is_preset = name == "base" or (scale, name) == ("full", "big")
    run = f"{corpus}-{model if is_preset else name}"
    settings = list(dict.fromkeys([f"model={model}", *settings]))
    return Experiment(corpus, run, settings, ["paper-bleu", "bleu"], "valid", average=None)


def build(table: str, scale: str, results: Results) -> Table:
    rows, notes = {"table2": _table2, "table3": _table3, "table4": _table4}[table](scale, results)
    title = f"Table {table[-1]}: {PAPER[table]['title']}"
    if scale == "smoke":
        title = f"SMOKE TEST of {title}"
        notes.insert(0, "Our figures mean nothing: tiny models took a few steps on synthetic text.")
    for row in rows:
        if (result := results.get(row.get("Cell", ""))) and result["deviations"]:
            notes.append(
                f"* {row['Cell']} departs from the recipe: {' '.join(result['deviations'])}"
            )
            row["Cell"] += " *"
    # Every row gets every column, in the order of the last row, which is one of ours.
    return Table(title, [dict.fromkeys(rows[-1]) | row for row in rows], notes)


def _ours(result: Mapping[str, Any] | None, *path: str) -> Any:
    value: Any = result
    for key in path:
        value = value[key] if result else NOT_RUN
    return value


def _bleu_columns(result: Mapping[str, Any] | None) -> dict[str, Any]:
    return {
        "Our paper-style BLEU": _ours(result, "scores", "paper-bleu", "score"),
        "Our sacreBLEU": _ours(result, "scores", "bleu", "score"),
    }


def _table2(_scale: str, results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    rows = []
    for index, pair in enumerate(("en-de", "en-fr")):
        for system, figures in PAPER["table2"]["earlier"].items():
            if bleu := figures[index]:
                rows.append(
                    {
                        "Pair": pair,
                        "Model": system,
                        "Paper BLEU": bleu,
                        "Paper FLOPs": figures[2 + index],
                    }
                )
        for name, cell in PAPER["table2"]["cells"].items():
            if cell["pair"] == pair:
                result = results[name]
                rows.append(
                    {
                        "Pair": pair,
                        "Model": f"Transformer {cell['model']}",
                        "Paper BLEU": cell["bleu"],
                    }
                    | _bleu_columns(result)
                    | {"Paper FLOPs": cell["flops"], "Our FLOPs": _ours(result, "flops")}
                    | {"Paper hours": cell["hours"], "Our hours": _ours(result, "hours")}
                    | {"Our hardware": _ours(result, "hardware"), "Cell": name}
                )
    return rows, [
        "The paper's BLEU is tokenised and runs higher than sacreBLEU: compare it with our "
        "paper-style BLEU.",
        "Our FLOPs are counted from the matrix products. The paper's are training time multiplied "
        "by the GPUs' assumed rate, so the two are not alike.",
        "The paper's hours are on 8 P100, and it gives one cost for both pairs. Ours leave out "
        "validation and saving.",
        "For big en-fr, the paper's text says 41.0 where its table says 41.8.",
    ]


def _table3(scale: str, results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    rows = []
    for name, cell in PAPER["table3"]["cells"].items():
        result = results[name]
        row = {
            "Cell": name,
            "Change": cell["full" if scale == "full" else "tiny"].replace("model.", ""),
        }
        if scale == "full":
            columns = ("Paper PPL", "Paper BLEU", "Paper parameters (M)")
            row |= dict(zip(columns, cell["paper"], strict=True))
        millions = result["parameters"] / 1e6 if result else NOT_RUN
        row |= {"Our PPL": _ours(result, "perplexity")} | _bleu_columns(result)
        rows.append(row | {"Our parameters (M)": millions})
    notes = [
        "The last checkpoint translates the validation set by beam search. Perplexity is per piece."
    ]
    if scale != "full":
        notes.append(
            "These vary the tiny model, not on WMT14, so the paper's figures do not apply."
        )
    return rows, notes


def _table4(_scale: str, results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    columns = ("Parser", "Training", "Paper F1")
    rows = [dict(zip(columns, row, strict=True)) for row in PAPER["table4"]["earlier"]]
    figures = {
        "Our F1": "score",
        "Sentences": "sentences",
        "Repaired": "repaired",
        "Errors": "errors",
    }
    for name, cell in PAPER["table4"]["cells"].items():
        row = dict(
            zip(columns, ("Transformer (4 layers)", cell["training"], cell["f1"]), strict=True)
        )
        row["Cell"] = name
        rows.append(
            row | {c: _ours(results[name], "scores", "brackets", k) for c, k in figures.items()}
        )
    return rows, [
        "F1 is EVALB's, with Collins's settings. Repaired trees count; error sentences do not.",
        "The paper tuned dropout and learning rate on section 22 without giving them. "
        "Ours are the base model's.",
    ]
