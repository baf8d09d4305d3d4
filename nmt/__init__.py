"""Train, run and score Transformer translation models.

The names in `__all__` and those of `nmt.parts` are the public interface. All else is internal.
"""

import importlib
from typing import TYPE_CHECKING

from nmt.errors import Interrupted, NmtError

__version__ = "0.10.0"
__all__ = [
    "Corpus",
    "Distillation",
    "Interrupted",
    "NmtError",
    "Reporter",
    "Run",
    "RunTable",
    "Score",
    "ScoreTable",
    "Server",
    "Translation",
    "Translator",
    "__version__",
    "attention",
    "average",
    "binarize",
    "bpe",
    "compare",
    "distill",
    "evaluate",
    "export_model",
    "generate",
    "import_model",
    "list_runs",
    "log_probs",
    "prepare",
    "register",
    "resolve_config",
    "score",
    "score_table",
    "serve",
    "sweep",
    "train",
    "translate",
]

# Importing torch takes seconds, and much of nmt never needs it. So each name is imported from
# its module when it is first used.
_MODULES = {
    "nmt.api.data": ["prepare", "bpe", "binarize"],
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
    "nmt.corpus.prepared": ["Corpus"],
    "nmt.inference.segments": ["Translation"],
    "nmt.inference.translator": ["Translator"],
    "nmt.progress": ["Reporter"],
    "nmt.registry": ["register"],
    "nmt.scoring.metrics": ["Score"],
    "nmt.scoring.score_table": ["ScoreTable"],
    "nmt.serving.server": ["Server"],
    "nmt.distillation.comparison": ["Distillation"],
    "nmt.runs.run": ["Run"],
    "nmt.runs.run_table": ["RunTable"],
}

if TYPE_CHECKING:
    from nmt.api.data import binarize, bpe, prepare
    from nmt.api.distilling import distill
    from nmt.api.documents import translate
    from nmt.api.evaluating import evaluate
    from nmt.api.import_export import export_model, import_model
    from nmt.api.runs import list_runs, sweep
    from nmt.api.score_table import score_table
    from nmt.api.scoring import compare, log_probs, score
    from nmt.api.serving import serve
    from nmt.api.training import average, resolve_config, train
    from nmt.api.translating import attention, generate
    from nmt.corpus.prepared import Corpus
    from nmt.distillation.comparison import Distillation
    from nmt.inference.segments import Translation
    from nmt.inference.translator import Translator
    from nmt.progress import Reporter
    from nmt.registry import register
    from nmt.runs.run import Run
    from nmt.runs.run_table import RunTable
    from nmt.scoring.metrics import Score
    from nmt.scoring.score_table import ScoreTable
    from nmt.serving.server import Server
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
