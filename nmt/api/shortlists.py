"""Learn a lexical shortlist when a command first needs one. The model itself never changes."""

from collections.abc import Sequence
from pathlib import Path

from nmt.api.call import Call
from nmt.corpus.prepared import Corpus, is_prepared
from nmt.distillation.shortlist_learning import learn_shortlist
from nmt.errors import NmtError
from nmt.inference.options import Options
from nmt.model.folder import SHORTLIST, ModelFolder
from nmt.runs.run import run_around
from nmt.storage.tensors import read_notes


def ensure_shortlist(
    call: Call, models: Sequence[ModelFolder], options: Options, corpus: Corpus | None = None
) -> None:
    """Learn a missing shortlist from the corpus of the model's run, or else from `corpus`."""
    if not options.search.shortlist or any(each.shortlist for each in models):
        return
    model = models[0]
    if run := run_around(model.path):
        folder = run.folder.parents[1] / "data" / str(run.read_config().corpus.name)
        corpus = Corpus.at(folder) if is_prepared(folder) else corpus
    if corpus and "train" in corpus.splits:
        learn_shortlist(model, corpus, model.cached_shortlist, call.reporter)
    elif options.needs_shortlist:
        raise NmtError(
            f"{model} has no shortlist yet. Give a `corpus` with training pairs to learn one."
        )
    else:
        call.reporter.note(f"{model} has no shortlist, so all pieces are searched.")


def shortlist_from(call: Call, model: ModelFolder) -> Path:
    """Find or learn the model's shortlist for the corpus that the user named for this purpose."""
    corpus = call.open_corpus()
    for path in (model.path / SHORTLIST, model.cached_shortlist):
        if path.exists() and read_notes(path)["text"] == corpus.fingerprint("train"):
            return path
    learn_shortlist(model, corpus, model.cached_shortlist, call.reporter)
    return model.cached_shortlist
