"""Train, run and score Transformer translation models.

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

from typing import TYPE_CHECKING

from nmt.decoding.result import Translation
from nmt.errors import NmtError

if TYPE_CHECKING:
    from nmt.decoding.translator import Translator

__version__ = "0.2.0"
__all__ = ["NmtError", "Translation", "Translator", "__version__"]


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, and most commands never need it.
    if name == "Translator":
        from nmt.decoding.translator import Translator

        return Translator
    raise AttributeError(f"module 'nmt' has no attribute {name!r}")
