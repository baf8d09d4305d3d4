"""Collect the scores that a model's run has of it, for its model card. Nothing is translated."""

import contextlib
import dataclasses
from collections.abc import Iterator

from nmt.api.call import Call
from nmt.api.splits import Split
from nmt.api.translation_cache import CachedTranslation
from nmt.errors import NmtError
from nmt.interop.model_card import CardScore
from nmt.model.folder import ModelFolder
from nmt.runs.run import Run, run_around
from nmt.scoring.comparison import score_quietly
from nmt.text.lines import read_lines
from nmt.training.checkpoints import list_checkpoints

_NAMES = {"bleu": "BLEU", "chrf": "chrF"}


def scores_of(call: Call, model: ModelFolder) -> list[CardScore]:
    scores: list[CardScore] = []
    if run := run_around(model.path):
        for found in (_of_validation(run, model), _of_kept_translations(call, run, model)):
            with contextlib.suppress(NmtError, OSError):  # Its corpus or checkpoints may be gone.
                scores += found
    return scores


def _of_validation(run: Run, model: ModelFolder) -> Iterator[CardScore]:
    step, config = model.notes.get("step"), run.read_config()
    search = f"beam {config.train.valid_beam}"
    for newest in list_checkpoints(run)[-1:]:
        for validation in (each for each in newest.progress().validations if each.step == step):
            for name, signatures in validation.signatures.items():
                own = validation.sets[name]
                which = "" if name == "valid" else f" {name}"
                label = f"{config.corpus.name}, validation{which}"
                for metric, signature in signatures.items():
                    score = own.get(metric, own["score"])
                    yield CardScore(label, search, _NAMES.get(metric, metric), score, signature)


def _of_kept_translations(call: Call, run: Run, model: ModelFolder) -> Iterator[CardScore]:
    corpus, config = call.corpus_of(run), run.read_config().score
    for split in (Split(corpus, s, d) for s in corpus.splits for d in corpus.directions_of(s)):
        if not (kept := CachedTranslation.in_run(run, model, split)).is_current():
            continue
        changes = {"beam": model.config.search.beam} | kept.entry.get("search", {})
        search = ", ".join([*(f"{k} {v}" for k, v in changes.items()), *kept.entry.get("with", [])])
        output, references = (list(read_lines(path)) for path in (kept.path, split.files[1]))
        for metric, name in _NAMES.items():
            own = dataclasses.replace(config, metrics=[metric], language=split.direction.target)
            score = score_quietly(output, references, own)
            label = f"{corpus.name}, {split.name} {split.direction}"
            yield CardScore(label, search, name, score.score, score.signature)
