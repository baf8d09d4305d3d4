"""Read a PyTorch pickle without letting it run code.

PyTorch's restricted unpickler does the reading. Beyond tensors and containers, a checkpoint may
name the classes that fairseq and Lightning are known to store, and gets an inert stand-in for each.
"""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch

from nmt.errors import NmtError
from nmt.storage.files import refuse_lfs_pointer

_INERT = re.compile(
    r"argparse\.Namespace|fairseq\.(logging\.)?meters\.\w+|fairseq\.dataclass\.[\w.]+"
    r"|omegaconf\.\w+\.\w+|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|pytorch_lightning\.callbacks\.\w+\.\w+"
    r"|typing\.Any|collections\.defaultdict|(builtins\.)?(dict|list|tuple|int|float|str|bool)"
)
_MOST_STAND_INS = 60


class _StandIn:
    state: Any = None

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NmtError(f"{path} is not a file. Check the path.")
    refuse_lfs_pointer(path)
    stand_ins: list[Any] = []
    while True:
        try:
            with (
                torch.serialization.safe_globals(stand_ins),
                warnings.catch_warnings(action="ignore"),
            ):
                loaded = torch.load(path, map_location="cpu", weights_only=True)
            break
        except (PermissionError, MemoryError):
            raise
        except Exception as error:  # A damaged pickle can raise any kind.
            name = _refused_name(error, path)
            if not _INERT.fullmatch(name) or len(stand_ins) == _MOST_STAND_INS:
                raise NmtError(
                    f"{path} asks to call {name}, which is not on the allow-list. Nothing was run. "
                    "If you trust the file, save it again with only its weights and settings."
                ) from None
            stand_ins.append((type("StandIn", (_StandIn,), {}), name))
    if not isinstance(loaded, dict):
        raise NmtError(f"{path} holds no dictionary of weights, so it is no checkpoint.")
    return loaded


def _refused_name(error: Exception, path: Path) -> str:
    found = re.search(r"GLOBAL (\S+)", str(error))
    if found and isinstance(error, pickle.UnpicklingError):
        return found[1] if "." in found[1] else f"builtins.{found[1]}"
    raise NmtError(
        f"{path} is cut short, or is no PyTorch checkpoint ({type(error).__name__}). Copy it again."
    ) from None


def as_plain(value: Any, depth: int = 8) -> Any:
    """Return stored settings as dictionaries, whether from a Namespace or omegaconf's nodes."""
    if not depth:
        return None
    if isinstance(value, _StandIn):
        state = value.state if isinstance(value.state, dict) else {"_val": None}
        return as_plain(state.get("_content", state.get("_val", state)), depth - 1)
    if isinstance(value, dict):
        return {key: as_plain(item, depth - 1) for key, item in value.items()}
    return value
