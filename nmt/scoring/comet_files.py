"""Find a COMET model's files, on disk or on the Hugging Face Hub. This needs no torch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from nmt.errors import NmtError, first_line, import_extra

_SETTINGS, _WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
UNIFIED = "unified_metric"
# Each kind of estimator reads these segments: the translation, the source and the reference.
_SEGMENTS = {
    "regression_metric": ["mt", "src", "ref"],
    "referenceless_regression_metric": ["mt", "src"],
    UNIFIED: ["mt", "src", "ref"],
}


@dataclass(frozen=True)
class CometFiles:
    name: str  # This is the name on the Hub, or else the folder's.
    weights: Path
    kind: str
    segments: list[str]
    # CometKiwi's checkpoint says sparsemax, but it was trained with softmax. Only its
    # hparams.yaml tells, by the value sparsemax_patch.
    uses_softmax: bool

    @property
    def works_without_reference(self) -> bool:
        return "src" in self.segments and (self.kind == UNIFIED or "ref" not in self.segments)

    @classmethod
    def find(cls, model: str) -> Self:
        """Open a model's folder or its .ckpt file, or else download the model of that name."""
        path = Path(model).expanduser().absolute()
        if path.is_file():
            folder, weights = path.parent.parent, path
        elif path.is_dir():
            folder, weights = path, path / _WEIGHTS
        elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) and path.suffix != ".ckpt":
            # The settings come first, so that an unsupported model costs no large download.
            kind = _read_settings(_download(model, _SETTINGS), model)
            return cls(model, _download(model, _WEIGHTS), *kind)
        else:
            raise NmtError(
                f"There is no COMET model {model}. Give its folder, or a name on the Hugging Face "
                "Hub, such as Unbabel/wmt22-comet-da."
            )
        for file in (folder / _SETTINGS, weights):
            if not file.is_file():
                raise NmtError(
                    f"{file} is missing. A COMET model's folder holds {_SETTINGS} and {_WEIGHTS}."
                )
        return cls(folder.resolve().name, weights, *_read_settings(folder / _SETTINGS, model))


def _download(model: str, file: str) -> Path:
    hub = import_extra("huggingface_hub", "Downloading a COMET model")
    try:
        return Path(hub.hf_hub_download(model, file))
    except Exception as error:  # The error's type depends on the installed release's HTTP client.
        raise NmtError(
            f"{model} is no folder, and the Hugging Face Hub did not give its {file}: "
            f"{first_line(error)} Check the name, or download the model and give its folder. For "
            "a gated model such as CometKiwi, accept its licence on the Hub and set HF_TOKEN."
        ) from None


def _read_settings(path: Path, model: str) -> tuple[str, list[str], bool]:
    try:
        settings: Any = yaml.safe_load(path.read_bytes())
        kind = str(settings["class_identifier"])
    except (yaml.YAMLError, KeyError, TypeError):
        raise NmtError(f"{path} does not describe a COMET model. Copy it again.") from None
    if kind not in _SEGMENTS:
        raise NmtError(
            f"{model} is of the kind {kind}, which nmt cannot run. It takes {', '.join(_SEGMENTS)}."
        )
    segments = (kind == UNIFIED and settings.get("input_segments")) or _SEGMENTS[kind]
    return kind, segments, settings.get("layer_transformation") == "sparsemax_patch"
