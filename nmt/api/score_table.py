"""`score_table` scores several systems on every test set and in every direction."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.api.splits import Split
from nmt.api.translation_cache import CachedTranslation
from nmt.config.sections.score import ScoreConfig
from nmt.config.validation import section
from nmt.corpus.prepared import ALL, Corpus
from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.runs.run import Run, run_around
from nmt.runs.run_table import (
    RunTable,
    by_seed,
    is_pattern,
    matching_runs,
    name_of_group,
    summarise,
)
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.score_table import Result, ScoreTable, over_seeds
from nmt.scoring.scorer import Measurement, Scorers
from nmt.scoring.significance import p_between_groups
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


class _Model(NamedTuple):
    name: str
    folder: ModelFolder
    run: Run | None  # This is set if the model was named as a run.

    @classmethod
    def of(cls, run: Run) -> "_Model":
        return cls(run.name, ModelFolder(run.model()), run)


class _System(NamedTuple):
    """A system has a column of the table. It is one model, or a group that differs in its seeds."""

    name: str
    models: list[_Model]

    @property
    def languages(self) -> ModelLanguages:
        return self.models[0].folder.languages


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

    A system is a run or its name, or the path of a model folder. A pattern such as `base-*` names
    several runs, and those that differ only in their seed count as one system. In each row, the
    first that has a score is the baseline. By default the corpora are those of the runs.
    `source_lang` and `target_lang` narrow the directions, and may be lists.
    """
    call = Call.of(**common).with_keywords("score", metrics=metrics)
    sources, targets = (split_codes(with_commas(each)) for each in (source_lang, target_lang))
    call.uses("score.", "search.", "corpus.name")
    if isinstance(systems, str | os.PathLike | Run):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    chosen = _open_systems(call, systems)
    groups = {each.name: [m.name for m in each.models] for each in chosen if each.models[1:]}
    if groups and (confidence or "score.test" in call.given):
        raise NmtError(
            f"`{'confidence' if confidence else 'score.test'}` cannot go with groups of seeds, "
            "which have a spread and a test of their own. Name the runs one by one for it."
        )
    settings = call.settings_of(chosen[0].models[0].run, "score")
    call.warn_of_idle(settings)
    corpora = _choose_corpora(call, chosen, _as_list(corpus))
    splits = _splits(_sets(corpora, _as_list(split), call.reporter), sources, targets)
    # A direction that is named in full is wanted even of a model that was not trained on it.
    rows = _rows(splits, chosen, is_named=bool(sources and targets))

    def carry_out() -> ScoreTable:
        config = settings.config.score
        scorers = Scorers(config.parts, device, call.reporter, caches=True)
        scorers.open(config.metrics)
        scoring = _Scoring(call, config, scorers, confidence, has_groups=bool(groups))
        results = [each for row in rows for each in scoring.results(row)]
        return ScoreTable([system.name for system in chosen], results, groups)

    return Plan(lambda: settings, carry_out)


def _as_list(value: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([value] if isinstance(value, str) else value))


def _open_systems(call: Call, given: Sequence[str | Run | os.PathLike[str]]) -> list[_System]:
    patterns = {
        place: matching_runs(call.workspace, str(each))
        for place, each in enumerate(given)
        if is_pattern(call.workspace, each)
    }
    grouped = _grouped(call, [run for runs in patterns.values() for run in runs])
    systems: list[_System] = []
    for place, each in enumerate(given or [call.open_run(None)]):
        if place in patterns:
            if not (own := [grouped[run.name] for run in patterns[place] if run.name in grouped]):
                raise NmtError(f"No run that matches {each} has finished. Name a run to score it.")
            runs = [model.run for system in own for model in system.models if model.run]
            if own[1:] and all(len(system.models) == 1 for system in own):
                keys = [key for key in RunTable.of(runs).shown_keys() if key != "seed"]
                call.reporter.note(f"The runs of {each} differ in {listed(keys, 5)}.")
            for system in own:
                if not any(system is other for other in systems):
                    systems.append(system)
            continue
        if isinstance(each, os.PathLike) or (isinstance(each, str) and len(Path(each).parts) > 1):
            model = _Model(os.fspath(each), ModelFolder(Path(each)), None)
        else:
            model = _Model.of(each if isinstance(each, Run) else call.open_run(each))
        systems.append(_System(model.name, [model]))
    names = [model.name for system in systems for model in system.models]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise NmtError(f"{twice} is given twice. Give each system once.")
    return systems


def _grouped(call: Call, matched: Sequence[Run]) -> dict[str, _System]:
    """Return the system of each run, by the run's name. Some runs are left out, with a warning."""
    runs = {run.name: run for run in matched}
    summaries = list(map(summarise, runs.values()))
    groups = by_seed([each for each in summaries if each.is_done])
    members = [[each.name for each in group] for group in groups]
    names = [name_of_group(own) if own[1:] else own[0] for own in members]
    systems: dict[str, _System] = {}
    for name, own in zip(names, members, strict=True):
        label = name if names.count(name) == 1 else "+".join(own)
        systems |= dict.fromkeys(own, _System(label, [_Model.of(runs[each]) for each in own]))
    for each in summaries:
        if each.name not in systems:
            why = "another run has its settings and seed" if each.is_done else f"it is {each.state}"
            call.reporter.warn(f"{each.name} is left out, since {why}.")
    return systems


def _choose_corpora(call: Call, systems: Sequence[_System], names: list[str]) -> list[Corpus]:
    if "corpus.name" in call.given:
        names = _as_list([*names, call.corpus_name()])
    if not names and (runs := [m.run for each in systems for m in each.models if m.run]):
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
                "languages, or leave it out. For a zero-shot direction, give `source_lang` and "
                "`target_lang`."
            )
    return rows


def _takes(system: _System, direction: Direction, is_named: bool) -> bool:
    languages = system.languages
    if languages.translates(direction):
        return True
    can_try = is_named and bool(languages.placement and languages.directions)
    return can_try and all(map(languages.can_be_asked_for, direction))


@dataclasses.dataclass(frozen=True)
class _Scoring:
    call: Call
    config: ScoreConfig
    scorers: Scorers  # All rows share these, so a metric's model is loaded once.
    confidence: bool
    has_groups: bool

    def results(self, row: _Row) -> Iterator[Result]:
        split, direction, reporter = row.split, row.split.direction, self.call.reporter
        if not row.systems:
            reporter.note(f"No system translates {direction}, so it is left out.")
            return
        outputs = {text.name: text for each in row.systems for text in self._outputs(each, split)}
        source, reference = map(Text.read, split.files)
        config = dataclasses.replace(self.config, language=direction.target)
        texts = list(outputs.values()), [reference], source
        comparison = Comparison(*texts, config, reporter, self.confidence, scorers=self.scorers)
        measured = {
            metric: dict(zip(outputs, own, strict=True))
            for metric, own in comparison.measurements.items()
        }
        for number, system in enumerate(row.systems):
            if self.has_groups:
                scores = _over_seeds(measured, system, row.systems[0])
            else:
                scores = comparison.scores[number]
                for score in () if self.confidence else scores.values():
                    score.figures.pop("ci", None)
                    score.figures.pop("mean", None)
            runs = (model.run or run_around(model.folder.path) for model in system.models)
            seen = max(split.count_trained_on(run, reporter) for run in runs)
            own = [outputs[model.name] for model in system.models]
            by_run = {
                text.name: {
                    metric: each[text.name].score.score for metric, each in measured.items()
                }
                for text in (own if own[1:] else [])
            }
            wrong = _wrong_language(system, own, direction, reporter)
            is_zero_shot = not system.languages.translates(direction)
            yield Result(
                system.name, row.label, *direction, scores, wrong, seen, is_zero_shot, by_run
            )

    def _outputs(self, system: _System, split: Split) -> list[Text]:
        """Return each model's translation. Warn if a group's were not all made in the same way."""
        outputs, ways = [], dict[str, str]()
        for model in system.models:
            kept = _cached(self.call, model, split)
            outputs.append(Text(model.name, kept.read(self.call, self.scorers.device)))
            search = [f"search.{k}={v}" for k, v in sorted(kept.entry.get("search", {}).items())]
            way = [f"its {model.folder.path.name} model", *search, *kept.entry.get("with", [])]
            ways.setdefault(", ".join(way), model.name)
        if len(ways) > 1:
            self.call.reporter.warn(
                f"The runs of {system.name} differ in more than their seed on {split.name}: "
                f"{'; '.join(f'{name} used {way}' for way, name in ways.items())}. Run "
                "`nmt average` and `nmt generate` alike for all of them."
            )
        return outputs


def _over_seeds(
    measured: dict[str, dict[str, Measurement]], system: _System, baseline: _System
) -> Scores:
    """Return a system's mean scores. `measured` is by metric, and then by the model's name."""
    scores = {}
    for metric, by_name in measured.items():
        own, first = ([by_name[m.name] for m in each.models] for each in (system, baseline))
        scores[metric] = over_seeds(own[0].score, [each.score.score for each in own])
        if system is not baseline:
            scores[metric].figures["p_value"] = p_between_groups(first, own)
    return scores


def _cached(call: Call, model: _Model, split: Split) -> CachedTranslation:
    """Use the run's own translation if its corpus has this very test set."""
    search = section(call.given, "search")
    if model.run and not search:
        # The corpus may lack the split or the direction, or be gone.
        with contextlib.suppress(NmtError, OSError):
            corpus = call.corpus_of(model.run)
            own = Split(corpus, split.name, corpus.choose_direction(split.name, *split.direction))
            if own.hashes == split.hashes:
                return CachedTranslation.in_run(model.run, model.folder, own)
    return CachedTranslation.by_content(call, model.folder, split, search)


def _wrong_language(
    system: _System, outputs: Sequence[Text], direction: Direction, reporter: Reporter
) -> float | None:
    if not system.languages.is_multilingual:
        return None
    try:
        others = [*system.languages.codes, direction.source]
        return fmean(share_in_other_languages(each, direction.target, others) for each in outputs)
    except NmtError as lack:
        reporter.note(f"The language of the {direction} output is not checked. {lack}")
        return None
