"""The scores that a model's run has of it, for its model card."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from nmt.api.call import Call
from nmt.errors import NmtError
from nmt.interop.model_card import CardScore
from nmt.model.config import WEIGHTS, read_model_config
from nmt.runs.run import KeptTranslations, Run, read_index, run_around
from nmt.scoring.comparison import score_quietly
from nmt.storage.files import file_hash
from nmt.storage.tensors import read_notes
from nmt.text.lines import read_lines
from nmt.training.checkpoints import list_checkpoints

_NAMES = {"bleu": "BLEU", "chrf": "chrF"}


def scores_of(call: Call, model: Path) -> list[CardScore]:
    """Nothing is translated for this."""
    scores: list[CardScore] = []
    if run := run_around(model):
        for found in (_of_validation(run, model), _of_kept_translations(call, run, model)):
            with contextlib.suppress(NmtError, OSError):  # Its corpus or checkpoints may be gone.
                scores += found
    return scores


def _of_validation(run: Run, model: Path) -> Iterator[CardScore]:
    step, config = read_notes(model / WEIGHTS).get("step"), run.read_config()
    search = f"beam {config.train.valid_beam}"
    for newest in list_checkpoints(run)[-1:]:
        for validation in (each for each in newest.progress().validations if each.step == step):
            for name, signatures in validation.signatures.items():
                own = validation.sets[name]
                label = f"{config.corpus.name}, validation" + f" {name}" * (name != "valid")
                for metric, signature in signatures.items():
                    score = own.get(metric, own["score"])
                    yield CardScore(label, search, _NAMES.get(metric, metric), score, signature)


def _of_kept_translations(call: Call, run: Run, model: Path) -> Iterator[CardScore]:
    corpus, entries, config = call.corpus_of(run), read_index(run), run.read_config().score
    for split in corpus.splits:
        for direction in corpus.directions_of(split):
            kept = KeptTranslations(run, corpus, split, direction)
            entry = entries.get(kept.name)
            if not entry or entry["made_from"] != kept.made_from(model):
                continue
            if not kept.path.exists() or entry.get("output") != file_hash(kept.path):
                continue
            changes = {"beam": read_model_config(model).search.beam} | entry.get("search", {})
            search = ", ".join([*(f"{k} {v}" for k, v in changes.items()), *entry.get("with", [])])
            paths = kept.path, corpus.files(split, *direction)[1]
            output, references = (list(read_lines(path)) for path in paths)
            for metric, name in _NAMES.items():
                own = dataclasses.replace(config, metrics=[metric], language=direction.target)
                score = score_quietly(output, references, own)
                label = f"{corpus.name}, {split} {direction}"
                yield CardScore(label, search, name, score.score, score.signature)
