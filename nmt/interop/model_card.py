"""Write an export's README, which gives the model's languages, origin, training and scores."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nmt import __version__
from nmt.config.sections.search import SearchConfig
from nmt.interop.scripts import SCRIPT
from nmt.model.folder import looks_like_hub_name
from nmt.model.languages import ModelLanguages
from nmt.scoring.score_table import escaped, markdown_table
from nmt.text.directions import listed
from nmt.text.languages import is_known_language, language_of


class CardScore(NamedTuple):
    test_set: str
    search: str  # This describes the search, as in "beam 4".
    metric: str
    score: float
    signature: str


def write_card(
    folder: Path,
    name: str,
    model: ModelLanguages,
    parameters: int,
    format: str,
    scores: Sequence[CardScore],
) -> None:
    config, provenance = model.config, model.config.provenance
    codes = model.codes or [code for code in (config.source_lang, config.target_lang) if code]
    if _is_trimmed(model):
        codes = _of_corpora(model, "languages")
    head = {
        "pipeline_tag": "translation",
        "library_name": format,
        "language": list(dict.fromkeys(map(language_of, filter(is_known_language, codes)))),
        "license": provenance.licence,
        "base_model": provenance.base_model,
    }
    if not looks_like_hub_name(provenance.base_model or ""):
        del head["base_model"]
    stated = yaml.safe_dump({key: value for key, value in head.items() if value}, sort_keys=False)
    shape = config.architecture
    blocks = [
        f"---\n{stated}---",
        f"# {escaped(name)}",
        f"A Transformer for translation with {parameters:,} parameters: {shape.encoder_layers} "
        f"encoder layers and {shape.decoder_layers} decoder layers, of width {shape.d_model}. "
        f"nmt {__version__} exported it for {format}.",
        *_languages(model),
        *_base_model(model),
        *_training(model),
        *_scores(scores),
        "## Use",
        "The script beside this file translates line for line, and needs no nmt.",
        f"```sh\npython {SCRIPT}{_options(model)} < sentences.txt\n```",
        f"In nmt, its search had these settings beyond the defaults: {_search(config.search)}.",
    ]
    (folder / "README.md").write_bytes(("\n\n".join(blocks) + "\n").encode())


def _languages(model: ModelLanguages) -> Iterator[str]:
    config = model.config
    yield "## Languages"
    tuned = listed(_of_corpora(model, "directions"))
    if _is_trimmed(model):
        yield escaped(
            f"It was trained on {tuned}. Its vocabulary was trimmed, "
            "so it may no longer spell its base model's other languages."
        )
    elif model.directions:
        yield escaped(f"It was trained on {listed(model.directions)}.")
    elif model.codes:
        if tuned:
            yield escaped(f"It was fine-tuned on {tuned}.")
        yield escaped(f"It has tokens for {listed(model.codes)}.")
    elif config.source_lang and config.target_lang:
        yield escaped(f"It translates from {config.source_lang} into {config.target_lang}.")
    else:
        yield "Its files did not name its languages."


def _is_trimmed(model: ModelLanguages) -> bool:
    return any("train.trim_vocabulary" in r["settings"] for r in model.config.provenance.training)


def _of_corpora(model: ModelLanguages, key: str) -> list[str]:
    """Collect `key` from the corpora of all the model's runs. Release 0.5 stored no `languages`."""
    corpora = (corpus for run in model.config.provenance.training for corpus in run["corpora"])
    return list(dict.fromkeys(each for corpus in corpora for each in corpus.get(key, [])))


def _base_model(model: ModelLanguages) -> Iterator[str]:
    provenance = model.config.provenance
    yield "## Base model and licence"
    if not provenance.base_model:
        yield "No base model is recorded. Its licence is its authors' to choose."
    elif provenance.licence:
        yield escaped(
            f"It is made from {provenance.base_model}, whose licence is {provenance.licence}."
        )
    else:
        yield escaped(f"It is made from {provenance.base_model}, whose files named no licence.")


def _training(model: ModelLanguages) -> Iterator[str]:
    yield "## Data and settings"
    if not model.config.provenance.training:
        yield "No training with nmt is recorded."
    for number, run in enumerate(model.config.provenance.training, 1):
        yield f"Run {number} trained on:"
        yield "\n".join(
            "- " + escaped(" ".join(_describe(corpus).split())) for corpus in run["corpora"]
        )
        yield "These of its settings differed from nmt's defaults:"
        rows = [[key, json.dumps(v, ensure_ascii=False)] for key, v in run["settings"].items()]
        yield markdown_table([["Setting", "Value"], *rows])


def _describe(corpus: dict[str, Any]) -> str:
    size = f"{corpus['pairs']:,} pairs of {listed(corpus['directions'])}"
    return f"{corpus['name']}, with {size}. {corpus['description']}"


def _scores(scores: Sequence[CardScore]) -> Iterator[str]:
    yield "## Scores"
    if not scores:
        yield "None were measured."
        return
    yield "nmt measured these before the export."
    rows = [[s.test_set, s.search, s.metric, f"{s.score:.2f}", s.signature] for s in scores]
    yield markdown_table([["Set", "Search", "Metric", "Score", "Signature"], *rows])


def _options(model: ModelLanguages) -> str:
    if not model.placement:
        return ""
    source, target = model.any_direction()
    codes = {"-s": source if model.needs_source else None, "-t": target}
    return "".join(f" {o} {c}" for o, c in codes.items() if c and re.fullmatch(r"[\w-]+", c))


def _search(search: SearchConfig) -> str:
    defaults = dataclasses.asdict(SearchConfig())
    own = [f"{k}={v}" for k, v in dataclasses.asdict(search).items() if v != defaults[k]]
    return escaped(listed(own) or "none")
