"""`evaluate` does all that `nmt score` does, and picks the form of its result."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, plan_of, planned
from nmt.api.score_table import score_table
from nmt.api.scoring import Lines, compare, log_probs
from nmt.api.translation_cache import last_translated_split
from nmt.corpus.prepared import ALL
from nmt.errors import NmtError
from nmt.progress import Silent
from nmt.runs.run_table import is_pattern
from nmt.scoring.comparison import Comparison
from nmt.scoring.metrics import Likelihood
from nmt.scoring.score_table import ScoreTable
from nmt.scoring.scorer import class_of, takes_a_device
from nmt.storage.files import Location

# These arguments apply only to the translations of one text, and not to a table.
_OF_ONE_TEXT = (
    *("hypotheses", "references", "source", "encoding"),
    *("by_sentence", "by_length", "report"),
)
_OF_A_TABLE = ("markdown", "latex")


@planned
def evaluate(
    systems: Sequence[str | os.PathLike[str]] = (),
    *,
    hypotheses: Sequence[Lines] = (),
    references: Sequence[Lines] = (),
    source: Lines | None = None,
    corpus: Sequence[str] = (),
    split: Sequence[str] = (),
    source_lang: str | None = None,
    confidence: bool = False,
    log_prob: bool = False,
    shown_as: Literal["by_sentence", "by_length", "markdown", "latex"] | None = None,
    report: Location | None = None,
    encoding: str | None = None,
    device: str | None = None,
    **common: Unpack[Common],
) -> Plan[ScoreTable | Comparison | Iterator[Likelihood]]:
    """Call `score_table`, `compare` or `log_probs`, whichever the arguments of `nmt score` fit.

    `systems` holds the names or patterns of runs, and the `Path`s of models. `shown_as` says how
    the caller will show the result, which rules out the forms that cannot be shown so.
    """
    call = Call.of(**common)
    texts = {"hypotheses": hypotheses, "references": references, "source": source}
    values: dict[str, Any] = {
        "run": [each for each in systems if isinstance(each, str)],
        "model": [each for each in systems if not isinstance(each, str)],
        **{"corpus": corpus, "split": split, "source_lang": source_lang, **texts},
        **{"confidence": confidence, "report": report, "encoding": encoding, "device": device},
    }
    given = [*filter(values.get, values), *filter(None, [shown_as]), *call.given]
    # `score_table` and `log_probs` take the language as a direction, and not as a setting.
    overrides = dict(call.given)
    direction = {"source_lang": source_lang, "target_lang": overrides.pop("score.language", None)}
    of_models = {**common, "overrides": overrides, **direction, "device": device}

    if not log_prob and (splits := _splits_of_a_table(call, given, values)):
        form = f"`{shown_as}`, which is for " if shown_as in _OF_A_TABLE else ""
        _refuse(given, _OF_ONE_TEXT, f"{form}a table of runs and models")
        rows = {"corpus": corpus, "split": splits, "confidence": confidence}
        return plan_of(score_table, systems, **rows, **of_models)
    one = {name: _only(name, values[name]) for name in ("run", "split")} | {"encoding": encoding}
    if confidence and shown_as:
        raise NmtError(f"`confidence` cannot go with `{shown_as}`.")
    if "score.test" in given and len(hypotheses) < 2:
        raise NmtError("`score.test` compares systems, so it needs several `hypotheses` or runs.")
    if log_prob or values["model"]:
        of_metrics = [key for key in overrides if key.startswith("score.")]
        _refuse(
            given, ("report", "confidence", "by_length", *_OF_A_TABLE, *of_metrics), "`log_prob`"
        )
        files = [*filter(None, [source]), *hypotheses, *references]
        are_files = all(isinstance(each, str | os.PathLike) for each in files)
        if len(files) != (2 if source else 0) or not are_files:
            raise NmtError(
                "For `log_prob`, give a `split`, or two files: `source`, and one of `hypotheses` "
                "or `references`."
            )
        one |= {"model": values["model"], "corpus": _only("corpus", corpus)}
        return plan_of(log_probs, *files, **one, **of_models)
    if name := next((name for name in given if name in ("corpus", "corpus.name")), None):
        raise NmtError(f"`{name}` only goes with `log_prob`, or with a table.")
    rest = {"source_lang": source_lang, "confidence": confidence, "report": report}
    plan = plan_of(
        compare, hypotheses, references, source=source, device=device, **one, **rest, **common
    )
    metrics = plan.settings().config.score.metrics
    if device and not any(map(takes_a_device, metrics)):
        raise NmtError("`device` only goes with `log_prob`, a table, or a metric such as comet.")
    is_read = shown_as == "by_length" or report or any(class_of(m).needs_source for m in metrics)
    if source and not is_read:
        call.reporter.warn("`source` is only checked for its length. See `by_length` and `report`.")
    if references and not (report or any(class_of(m).needs_reference for m in metrics)):
        call.reporter.warn("`references` is only checked for its length, since no metric reads it.")
    return plan


def _splits_of_a_table(call: Call, given: list[str], values: dict[str, Any]) -> Sequence[str]:
    """Return the splits to score as a table, or none if one text is to be scored."""
    splits: Sequence[str] = values["split"]
    languages = values["source_lang"], call.given.get("score.language")
    has_several = any(len(set(values[name])) > 1 for name in ("run", "split", "corpus"))
    has_several |= any(is_pattern(call.workspace, name) for name in values["run"])
    if has_several or set(_OF_A_TABLE) & set(given) or any("," in str(each) for each in languages):
        return splits or [ALL]
    if "model" in given:
        is_by_metrics = {"run", "confidence", "score.metrics", "score.test"} & set(given)
        return splits or [ALL] if is_by_metrics or ALL in splits else []
    if "hypotheses" in given:
        return []
    if "corpus" in given:
        return splits or [ALL]

    run = dataclasses.replace(call, reporter=Silent()).open_run(_only("run", values["run"]))
    corpus = call.corpus_of(run)
    if ALL in splits and ALL not in corpus.splits:
        return splits
    if corpus.is_multilingual and not set(given) & set(_OF_ONE_TEXT):  # It has several texts.
        return splits or [last_translated_split(run) or corpus.first_test_set]
    return []


def _only(name: str, values: Sequence[str]) -> str | None:
    if len(distinct := dict.fromkeys(values)) > 1:
        raise NmtError(f"`{name}` takes one value here, but got {' and '.join(distinct)}.")
    return next(iter(distinct), None)


def _refuse(given: list[str], names: tuple[str, ...], other: str) -> None:
    if name := next((name for name in given if name in names), None):
        raise NmtError(f"`{name}` cannot go with {other}.")
