"""Learn a lexical shortlist when a command first needs one. The model itself never changes."""

from collections.abc import Sequence
from pathlib import Path

from nmt.api.call import Call
from nmt.corpus.prepared import Corpus, is_prepared
from nmt.distillation.shortlist_learning import learn_shortlist
from nmt.errors import NmtError
from nmt.inference.options import Options
from nmt.model.config import SHORTLIST, cached_shortlist, find_shortlist
from nmt.runs.run import run_around
from nmt.storage.tensors import read_notes


def ensure_shortlist(
    call: Call, models: Sequence[Path], options: Options, corpus: Corpus | None
) -> None:
    """A missing one is learned from the corpus of the model's run, or else from `corpus`."""
    if not options.search.shortlist or any(map(find_shortlist, models)):
        return
    if run := run_around(models[0]):
        folder = run.folder.parents[1] / "data" / str(run.read_config().corpus.name)
        corpus = Corpus.at(folder) if is_prepared(folder) else corpus
    if corpus and "train" in corpus.splits:
        learn_shortlist(models[0], corpus, cached_shortlist(models[0]), call.reporter)
    elif "shortlist" in options.given:
        raise NmtError(
            f"{models[0]} has no shortlist yet. Give a `corpus` with training pairs to learn one."
        )
    else:
        call.reporter.note(f"{models[0]} has no shortlist, so all pieces are searched.")


def shortlist_from(call: Call, model: Path, corpus: Corpus) -> Path:
    """Find or learn the model's shortlist for a corpus that the user named for this purpose."""
    cached, text = cached_shortlist(model), corpus.fingerprint("train")
    for path in (model / SHORTLIST, cached):
        if path.exists() and read_notes(path)["text"] == text:
            return path
    learn_shortlist(model, corpus, cached, call.reporter)
    return cached
