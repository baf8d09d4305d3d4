"""`score_table` scores several systems on every test set and in every direction."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.api.splits import Split
from nmt.api.translation_cache import CachedTranslation
from nmt.config.settings import ScoreConfig
from nmt.config.validation import section
from nmt.corpus.prepared import ALL, Corpus
from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.progress import Reporter
from nmt.runs.run import Run, run_around
from nmt.scoring.comparison import Comparison
from nmt.scoring.score_table import Result, ScoreTable
from nmt.text.directions import (
    Direction,
    languages_of,
    listed,
    sources_of,
    split_codes,
    targets_of,
    with_commas,
)
from nmt.text.languages import share_in_other_languages, spellings_of
from nmt.text.lines import Text


class _System(NamedTuple):
    name: str
    model: ModelFolder
    run: Run | None  # This is set if the system was named as a run.


class _Row(NamedTuple):
    label: str
    split: Split
    systems: list[_System]  # These systems translate the row's direction.


@planned
def score_table(
    systems: Sequence[str | Run | os.PathLike[str]] = (),
    *,
    corpus: str | Sequence[str] = (),
    split: str | Sequence[str] = ALL,
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    confidence: bool = False,
    device: str | None = None,
    **common: Unpack[Common],
) -> Plan[ScoreTable]:
    """Score runs and models on the test sets of corpora, and translate what is missing for it.

    A system is a run or its name, or the path of a model folder. In each row, the first that
    has a score is the baseline. By default the corpora are those of the runs. `source_lang` and
    `target_lang` narrow the directions, and may be lists.
    """
    call = Call.of(**common).with_keywords("score", metrics=metrics)
    sources, targets = (split_codes(with_commas(each)) for each in (source_lang, target_lang))
    call.uses("score.", "search.", "corpus.name")
    if isinstance(systems, str | os.PathLike | Run):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    chosen = _open_systems(call, systems)
    settings = call.settings_of(chosen[0].run, "score")
    call.warn_of_idle(settings)
    corpora = _choose_corpora(call, chosen, _as_list(corpus))
    splits = _splits(_sets(corpora, _as_list(split), call.reporter), sources, targets)
    # A direction that is named in full is wanted even of a model that was not trained on it.
    rows = _rows(splits, chosen, is_named=bool(sources and targets))

    def carry_out() -> ScoreTable:
        config = settings.config.score
        results = [each for row in rows for each in _results(call, row, config, confidence, device)]
        return ScoreTable([system.name for system in chosen], results)

    return Plan(lambda: settings, carry_out)


def _as_list(value: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([value] if isinstance(value, str) else value))


def _open_systems(call: Call, given: Sequence[str | Run | os.PathLike[str]]) -> list[_System]:
    systems: list[_System] = []
    for each in given or [call.open_run(None)]:
        if isinstance(each, os.PathLike) or (isinstance(each, str) and len(Path(each).parts) > 1):
            name, model, run = os.fspath(each), Path(each), None
        else:
            run = each if isinstance(each, Run) else call.open_run(each)
            name, model = run.name, run.model()
        if any(name == other.name for other in systems):
            raise NmtError(f"{name} is given twice. Give each system once.")
        systems.append(_System(name, ModelFolder(model), run))
    return systems


def _choose_corpora(call: Call, systems: Sequence[_System], names: list[str]) -> list[Corpus]:
    if "corpus.name" in call.given:
        names = _as_list([*names, call.corpus_name()])
    if not names and (runs := [system.run for system in systems if system.run]):
        return list({corpus.name: corpus for corpus in map(call.corpus_of, runs)}.values())
    return [Corpus.open(call.workspace, name) for name in names] or [call.open_corpus()]


def _sets(
    corpora: Sequence[Corpus], splits: Sequence[str], reporter: Reporter
) -> list[tuple[Corpus, str]]:
    """Pair each corpus with those of `splits` that it has. One corpus at least must have each."""
    for split in splits:
        if split != ALL and not any(split in corpus.splits for corpus in corpora):
            corpora[0].require(split)
    found = []
    for corpus in corpora:
        wanted = [*splits, *corpus.test_sets] if ALL in splits else splits
        for split in dict.fromkeys(name for name in wanted if name in corpus.splits):
            corpus.check(split, reporter)
            found.append((corpus, split))
    if not found:
        raise NmtError(f"{corpora[0].name} has no test set. Prepare one, or name another `split`.")
    return found


def _splits(
    sets: Sequence[tuple[Corpus, str]], sources: Sequence[str], targets: Sequence[str]
) -> list[Split]:
    """List each wanted direction of each set. A text that is in several corpora comes once."""
    splits: dict[tuple[str, ...], Split] = {}
    for corpus, name in sets:
        for direction in _directions(corpus, name, sources, targets):
            split = Split(corpus, name, direction)
            splits.setdefault(split.hashes, split)

    found = [split.direction for split in splits.values()]
    for argument, wanted, codes in (
        ("source_lang", sources, sources_of(found)),
        ("target_lang", targets, targets_of(found)),
    ):
        if lacking := [code for code in wanted if not spellings_of(code, codes)]:
            offered = (each for corpus, split in sets for each in corpus.directions_of(split))
            raise NmtError(
                f"No test set fits `{argument}={lacking[0]}`. They have "
                f"{listed(dict.fromkeys(offered))}."
            )
    return list(splits.values())


def _directions(
    corpus: Corpus, split: str, sources: Sequence[str], targets: Sequence[str]
) -> list[Direction]:
    """List the directions asked for, even unseen ones. An empty list means any language."""
    codes = languages_of(corpus.directions)
    own_sources, own_targets = (
        [found for code in wanted for found in spellings_of(code, codes)] if wanted else codes
        for wanted in (sources, targets)
    )
    named = [Direction(source, target) for source in own_sources for target in own_targets]
    if sources and targets and corpus.is_multilingual:
        return [each for each in named if corpus.find_bitext(split, each)]
    return [each for each in corpus.directions_of(split) if each in named]


def _rows(splits: Sequence[Split], systems: Sequence[_System], is_named: bool) -> list[_Row]:
    names_differ = len({(split.name, split.direction) for split in splits}) == len(splits)
    rows = [
        _Row(
            split.name if names_differ else f"{split.corpus.name}/{split.name}",
            split,
            [system for system in systems if _takes(system, split.direction, is_named)],
        )
        for split in splits
    ]
    for system in systems:
        if not any(system in row.systems for row in rows):
            directions = listed(dict.fromkeys(split.direction for split in splits))
            raise NmtError(
                f"{system.name} translates none of {directions}. Name a `corpus` in its "
                "languages, or leave it out."
            )
    return rows


def _takes(system: _System, direction: Direction, is_named: bool) -> bool:
    languages = system.model.languages
    if languages.translates(direction):
        return True
    can_try = is_named and bool(languages.placement and languages.directions)
    return can_try and all(map(languages.can_be_asked_for, direction))


def _results(
    call: Call, row: _Row, config: ScoreConfig, confidence: bool, device: str | None
) -> Iterator[Result]:
    split, direction, reporter = row.split, row.split.direction, call.reporter
    if not row.systems:
        reporter.note(f"No system translates {direction}, so it is left out.")
        return
    outputs = [Text(s.name, _cached(call, s, split).read(call, device)) for s in row.systems]
    source, reference = map(Text.read, split.files)
    config = dataclasses.replace(config, language=direction.target)
    scores = Comparison(outputs, [reference], source, config, reporter, confidence).scores
    for system, output, own in zip(row.systems, outputs, scores, strict=True):
        for score in () if confidence else own.values():
            score.figures.pop("ci", None)
            score.figures.pop("mean", None)
        seen = split.count_trained_on(system.run or run_around(system.model.path), reporter)
        wrong = _wrong_language(system, output, direction, reporter)
        yield Result(system.name, row.label, *direction, own, wrong, seen)


def _cached(call: Call, system: _System, split: Split) -> CachedTranslation:
    """Use the run's own translation if its corpus has this very test set."""
    search = section(call.given, "search")
    if system.run and not search:
        # The corpus may lack the split or the direction, or be gone.
        with contextlib.suppress(NmtError, OSError):
            corpus = call.corpus_of(system.run)
            own = Split(corpus, split.name, corpus.choose_direction(split.name, *split.direction))
            if own.hashes == split.hashes:
                return CachedTranslation.in_run(system.run, system.model, own)
    return CachedTranslation.by_content(call, system.model, split, search)


def _wrong_language(
    system: _System, output: Text, direction: Direction, reporter: Reporter
) -> float | None:
    if not (languages := system.model.languages).is_multilingual:
        return None
    try:
        others = [*languages.codes, direction.source]
        return share_in_other_languages(output, direction.target, others)
    except NmtError as lack:
        reporter.note(f"The language of the {direction} output is not checked. {lack}")
        return None
