"""A lexical shortlist holds the target pieces that each source piece makes likely.

A shortlist is a file of its own. A student has one in its model folder, and one that `generate`
learns lies in the cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from nmt.data.token_files import Ints, Sentences
from nmt.errors import NmtError
from nmt.model.languages import ChosenLanguages
from nmt.storage.files import new_path
from nmt.storage.tensors import read_notes, read_tensors, write_tensors
from nmt.text.directions import Direction, listed
from nmt.text.languages import spellings_of
from nmt.tokenizers.base import Vocabulary

HOW_TO_LEARN = "`nmt generate` learns one when it gets `search.shortlist` and a `corpus`."


@dataclass(frozen=True)
class Shortlist:
    """A shortlist holds the likely pieces of one target language."""

    common: Ints  # Any translation may use these pieces.
    by_source: Sentences  # Entry i lists the other pieces that source piece i makes likely.


@dataclass(frozen=True)
class Shortlists:
    """A model's shortlists are kept together here, one for each target language."""

    by_target: Mapping[str, Shortlist]
    directions: list[Direction]  # The shortlists were learned from pairs in these directions.
    text: str  # This is a fingerprint of those pairs.

    @classmethod
    def read(cls, path: Path, vocabulary: Vocabulary) -> Self:
        tensors, notes = read_tensors(path), read_notes(path)
        if notes["vocabulary"] != vocabulary.hash:
            raise NmtError(f"{path} is for another vocabulary. Delete it: {HOW_TO_LEARN}")
        directions = [Direction(*each) for each in notes["directions"]]

        def of(target: str) -> Shortlist:
            parts = (tensors[f"{target}.{part}"] for part in ("common", "ids", "offsets"))
            common, ids, offsets = (part.numpy().astype(np.int64) for part in parts)
            return Shortlist(common, Sentences(ids, offsets))

        return cls({each.target: of(each.target) for each in directions}, directions, notes["text"])

    def write(self, path: Path, vocabulary: Vocabulary) -> None:
        id_type = np.int16 if vocabulary.target.size <= 1 << 15 else np.int32
        tensors = {}
        for target, own in self.by_target.items():
            tensors[f"{target}.common"] = torch.from_numpy(own.common.astype(id_type))
            tensors[f"{target}.ids"] = torch.from_numpy(own.by_source.ids.astype(id_type))
            tensors[f"{target}.offsets"] = torch.from_numpy(own.by_source.offsets.astype(np.int32))
        notes = {"vocabulary": vocabulary.hash, "directions": self.directions, "text": self.text}
        with new_path(path) as staged:
            write_tensors(staged, tensors, notes)

    def target_for(self, languages: ChosenLanguages, is_multilingual: bool) -> str:
        """Return the key in `by_target` of the shortlist that suits these languages."""
        if not is_multilingual:
            return self.directions[0].target
        for source, target in self.directions:
            fits_source = not languages.source or spellings_of(languages.source, [source])
            if fits_source and target == languages.target:
                return target
        raise NmtError(
            f"The model's shortlist is only for {listed(self.directions)}. Choose one of those, or "
            "translate with search.shortlist=false. With a `source`, a `corpus` gives another list."
        )
