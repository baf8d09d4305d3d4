"""`nmt.Translator`: translation from Python."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import torch

from nmt.decoding.lines import LineTranslator
from nmt.devices import pick_device
from nmt.errors import NmtError
from nmt.model.folder import load_model, read_vocabulary
from nmt.progress import Reporter
from nmt.schema import updated


def load_line_translator(
    folder: Path, device: str | torch.device | None, search: Mapping[str, Any], reporter: Reporter
) -> LineTranslator:
    """`search` holds the settings that should differ from the model's own defaults."""
    model = load_model(folder).to(pick_device(device))
    settings = updated(model.config.search, search, "search.")
    return LineTranslator(model, read_vocabulary(folder), settings, reporter)


class Translator:
    """A trained model that turns raw sentences into raw sentences. Make one with `load`."""

    _lines: LineTranslator

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, device: str | torch.device | None = None
    ) -> Self:
        """Open a model folder, on CUDA where it is present unless `device` says otherwise."""
        translator = cls()
        translator._lines = load_line_translator(Path(folder), device, {}, Reporter())
        return translator

    def translate(self, sentences: Iterable[str], **search: Any) -> list[str]:
        """One translation for each sentence, in order. A blank sentence gives an empty string.

        Keyword arguments are the `search.*` settings, such as `beam=4` and `lenpen=0.6`. Those
        left out keep the model's defaults.
        """
        if isinstance(sentences, str):
            raise NmtError("translate() takes a list of sentences. For one, pass [sentence].")
        lines = list(sentences)
        for index, line in enumerate(lines):
            if not isinstance(line, str) or line.encode(errors="ignore").decode() != line:
                raise NmtError(f"Sentence {index + 1} is not valid text: {line!r}. Pass a str.")
        settings = updated(self._lines.search, search)
        return dataclasses.replace(self._lines, search=settings).translate(lines)
