"""Train, run and score Transformer translation models.

The names in `__all__` and those of `nmt.parts` are the public interface. All else is internal.
"""

import importlib
import itertools
from typing import TYPE_CHECKING

from nmt.errors import Interrupted as Interrupted
from nmt.errors import NmtError as NmtError

__version__ = "0.11.0"

# Importing torch takes seconds, and much of nmt never needs it. So each name is imported from
# its module when it is first used.
_MODULES = {
    "nmt.api.aligning": ["align"],
    "nmt.api.data": ["prepare", "bpe", "binarize"],
    "nmt.api.public_data": ["corpora"],
    "nmt.api.training": ["train", "resolve_config", "average"],
    "nmt.api.distilling": ["distill"],
    "nmt.api.runs": ["sweep", "list_runs"],
    "nmt.api.translating": ["generate", "attention"],
    "nmt.api.documents": ["translate"],
    "nmt.api.serving": ["serve"],
    "nmt.api.scoring": ["score", "compare", "log_probs"],
    "nmt.api.score_table": ["score_table"],
    "nmt.api.evaluating": ["evaluate"],
    "nmt.api.import_export": ["import_model", "export_model"],
    "nmt.corpus.opus": ["OpusCorpus"],
    "nmt.corpus.prepared": ["Corpus"],
    "nmt.inference.segments": ["Translation"],
    "nmt.inference.translator": ["Translator"],
    "nmt.mining.bitext": ["Bitext"],
    "nmt.progress": ["Reporter"],
    "nmt.registry": ["register"],
    "nmt.scoring.metric": ["Score"],
    "nmt.scoring.score_table": ["ScoreTable"],
    "nmt.serving.server": ["Server"],
    "nmt.distillation.comparison": ["Distillation"],
    "nmt.runs.run": ["Run"],
    "nmt.runs.run_table": ["RunTable"],
}
__all__ = sorted(["Interrupted", "NmtError", "__version__", *itertools.chain(*_MODULES.values())])

if TYPE_CHECKING:  # Type checkers take "import x as x" for a public name.
    from nmt.api.aligning import align as align
    from nmt.api.data import binarize as binarize
    from nmt.api.data import bpe as bpe
    from nmt.api.data import prepare as prepare
    from nmt.api.distilling import distill as distill
    from nmt.api.documents import translate as translate
    from nmt.api.evaluating import evaluate as evaluate
    from nmt.api.import_export import export_model as export_model
    from nmt.api.import_export import import_model as import_model
    from nmt.api.public_data import corpora as corpora
    from nmt.api.runs import list_runs as list_runs
    from nmt.api.runs import sweep as sweep
    from nmt.api.score_table import score_table as score_table
    from nmt.api.scoring import compare as compare
    from nmt.api.scoring import log_probs as log_probs
    from nmt.api.scoring import score as score
    from nmt.api.serving import serve as serve
    from nmt.api.training import average as average
    from nmt.api.training import resolve_config as resolve_config
    from nmt.api.training import train as train
    from nmt.api.translating import attention as attention
    from nmt.api.translating import generate as generate
    from nmt.corpus.opus import OpusCorpus as OpusCorpus
    from nmt.corpus.prepared import Corpus as Corpus
    from nmt.distillation.comparison import Distillation as Distillation
    from nmt.inference.segments import Translation as Translation
    from nmt.inference.translator import Translator as Translator
    from nmt.mining.bitext import Bitext as Bitext
    from nmt.progress import Reporter as Reporter
    from nmt.registry import register as register
    from nmt.runs.run import Run as Run
    from nmt.runs.run_table import RunTable as RunTable
    from nmt.scoring.metric import Score as Score
    from nmt.scoring.score_table import ScoreTable as ScoreTable
    from nmt.serving.server import Server as Server
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        if name == "parts":
            return importlib.import_module("nmt.parts")
        raise AttributeError(f"module 'nmt' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
