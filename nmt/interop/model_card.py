"""Write an export's README, which gives the model's languages, origin, training and scores."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nmt import __version__
from nmt.config.sections.search import SearchConfig
from nmt.errors import NmtError
from nmt.interop.scripts import SCRIPT
from nmt.model.folder import looks_like_hub_name
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Silent
from nmt.scoring.score_table import escaped, markdown_table
from nmt.text.directions import Direction, Languages, languages_of, listed
from nmt.text.languages import is_known_language, language_of

_DIRECTIONS_SHOWN = 20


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
    codes = languages_of(_trained(model)) or codes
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
        *_prompts(model),
        f"In nmt, its search had these settings beyond the defaults: {_search(config.search)}.",
    ]
    (folder / "README.md").write_bytes(("\n\n".join(blocks) + "\n").encode())


def _languages(model: ModelLanguages) -> Iterator[str]:
    config, provenance = model.config, model.config.provenance
    yield "## Languages"
    if trained := _trained(model):
        yield escaped(f"It was trained on {listed(trained)}.")
        if model.placement and (provenance.base_model or provenance.training[1:]):
            yield "Training on those may have cost it any other language that it had before."
    elif model.directions:
        yield escaped(f"It translates {listed(model.directions)}.")
    elif model.codes:
        yield escaped(f"It has tokens for {listed(model.codes)}.")
    elif config.source_lang and config.target_lang:
        yield escaped(f"It translates from {config.source_lang} into {config.target_lang}.")
    else:
        yield "Its files did not name its languages."


def _trained(model: ModelLanguages) -> list[Direction]:
    """List the directions of the last run, since a model forgets what it is not trained on."""
    corpora = [corpus for run in model.config.provenance.training[-1:] for corpus in run["corpora"]]
    found = (_direction_named(name, corpus) for corpus in corpora for name in corpus["directions"])
    return list(dict.fromkeys(each for each in found if each.source != each.target))


def _direction_named(name: str, corpus: dict[str, Any]) -> Direction:
    """Split a name such as en-pt-BR. Release 0.5 did not store the languages to do that by."""
    readings = [Direction(name[: m.start()], name[m.end() :]) for m in re.finditer("-", name)]
    known = set(corpus.get("languages", ()))
    return max(readings, key=lambda each: (known >= set(each), all(map(is_known_language, each))))


def _usable(model: ModelLanguages) -> list[ChosenLanguages]:
    """Choose the directions to show, as the model spells them."""
    chosen = []
    directions: Sequence[Languages] = _trained(model) or model.directions
    for direction in directions or [model.any_direction()]:
        with contextlib.suppress(NmtError):  # A placeholder, such as tgt, has no token.
            chosen.append(model.choose(*direction, Silent()))
    return chosen[:_DIRECTIONS_SHOWN]


def _prompts(model: ModelLanguages) -> Iterator[str]:
    source, target = model.vocabulary
    rows = []
    for each in (each for each in _usable(model) if any(each.leading)):
        direction = Direction(each.source or "any", each.target or "")
        start = " ".join(source.pieces(each.leading.source))
        if model.placement == "prompt":
            start = model.prompt(direction)
        rows.append([str(direction), start, " ".join(target.pieces(each.leading.target))])
    if rows:
        yield "Without the script, you must tell the model its languages yourself."
        if model.placement == "both_sides":
            yield (
                "In transformers, the first token is the tokenizer's `src_lang`, and the second "
                "one's id is the `forced_bos_token_id` of `generate`."
            )
            yield markdown_table([["Direction", "Source token", "First target token"], *rows])
        else:
            header = ["Direction", "Start each source with this, and a space"]
            yield markdown_table([header, *(row[:2] for row in rows)])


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
        for credit in (each for corpus in run["corpora"] for each in corpus.get("credits", ())):
            terms = f"Its licence: {credit['licence'].rstrip('.') or 'not stated'}."
            use = (
                "That has text of"
                if credit["use"] == "training"
                else "It was evaluated, and not trained, on"
            )
            text = f"{use} {credit['name']} {credit['version']}".strip()
            yield escaped(f"{text}. {terms} {credit['citation']}".strip())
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
    if not (model.placement and (usable := _usable(model))):
        return ""
    source, target = usable[0][:2]
    codes = {"-s": source if model.needs_source else None, "-t": target}
    return "".join(f" {o} {c}" for o, c in codes.items() if c and re.fullmatch(r"[\w-]+", c))


def _search(search: SearchConfig) -> str:
    defaults = dataclasses.asdict(SearchConfig())
    own = [f"{k}={v}" for k, v in dataclasses.asdict(search).items() if v != defaults[k]]
    return escaped(listed(own) or "none")
