"""`nmt.Translator`: translation from Python."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import torch

from nmt.corpus.cleaning import is_encodable
from nmt.decoding.combinations import changed_search
from nmt.decoding.glossary import Glossary
from nmt.decoding.likelihood import pair_log_probs
from nmt.decoding.lines import LineTranslator
from nmt.decoding.loading import load_line_translator
from nmt.decoding.result import Translation
from nmt.errors import NmtError
from nmt.progress import Reporter

Location = str | os.PathLike[str]


class Translator:
    """A trained model that turns raw sentences into raw sentences. Make one with `load`."""

    _lines: LineTranslator

    @classmethod
    def load(
        cls,
        folder: Location | Iterable[Location],
        *,
        device: str | torch.device | None = None,
        precision: str = "float32",
    ) -> Self:
        """Open a model folder, or a list of them as an ensemble.

        It runs on CUDA where that is present, unless `device` says otherwise. `precision` may be
        int8 on a CPU, and bf16 or fp16 on a GPU.
        """
        folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
        if not folders:
            raise NmtError("Give at least one model folder.")
        translator = cls()
        translator._lines = load_line_translator(
            list(map(Path, folders)), device, {}, Reporter(), precision
        )
        return translator

    def translate(self, sentences: Iterable[str], **options: Any) -> list[str]:
        """One translation for each sentence, in order. A blank sentence gives an empty string.

        It takes the keyword arguments of `alternatives`, such as `beam=4` and `lenpen=0.6`.
        """
        if options.get("nbest", 1) != 1 or options.get("alignments"):
            raise NmtError(
                "translate() gives one text each. For nbest or alignments, call alternatives()."
            )
        return [found[0].text for found in self.alternatives(sentences, **options)]

    def alternatives(
        self,
        sentences: Iterable[str],
        *,
        glossary: Mapping[str, str] | Location | None = None,
        prefixes: Iterable[str] | None = None,
        alignments: bool = False,
        **search: Any,
    ) -> list[list[Translation]]:
        """For each sentence, up to `nbest` translations with their scores.

        `glossary` maps source terms to target terms, or names a file of them. `prefixes` holds the
        start of each sentence's translation. The other keywords are the `search.*` settings, and
        those left out keep the model's defaults.
        """
        terms = None
        if isinstance(glossary, str | os.PathLike):
            terms = Glossary.read(Path(glossary))
        elif isinstance(glossary, Mapping):
            pairs = zip(_checked(glossary), _checked(glossary.values()), strict=True)
            terms = Glossary((source, target, "The glossary") for source, target in pairs)
        elif glossary is not None:
            raise NmtError("The glossary must map source terms to target terms, or name a file.")
        settings = changed_search(self._lines.search, search)
        lines = dataclasses.replace(
            self._lines, search=settings, glossary=terms, aligning=alignments
        )
        return lines.alternatives(
            _checked(sentences), None if prefixes is None else _checked(prefixes)
        )

    def log_probs(self, sources: Iterable[str], targets: Iterable[str]) -> list[list[float]]:
        """For each pair, the natural log-probability of each target token and of the end."""
        sides = _checked(sources), _checked(targets)
        if len(sides[0]) != len(sides[1]):
            raise NmtError(f"There are {len(sides[0])} sources but {len(sides[1])} targets.")
        return pair_log_probs(self._lines, *sides)


def _checked(sentences: Iterable[str]) -> list[str]:
    if isinstance(sentences, str):
        raise NmtError("This takes a list of sentences. For one, pass [sentence].")
    lines = list(sentences)
    for index, line in enumerate(lines):
        if not isinstance(line, str) or not is_encodable(line):
            raise NmtError(f"Sentence {index + 1} is not valid text: {line!r}. Pass a str.")
    return lines
