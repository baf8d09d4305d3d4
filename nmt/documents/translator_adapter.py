"""Adapt a `Translator` to the `Model` protocol, through which units are translated."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nmt.errors import NmtError
from nmt.inference.alignment import SentencePair, soft_alignments
from nmt.inference.options import Options
from nmt.inference.segments import Chunk, Translation
from nmt.inference.translator import Translator
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runtime.backend_flags import without_cudnn_attention

_CHUNK_SENTENCES = 4096
_FOR_LINES_ONLY = ("nbest", "prefix", "split_sentences", "well_formed")


@dataclass(frozen=True)
class TranslatorModel:
    load: Callable[[], Translator]  # This is not called if the file turns out to be damaged.
    options: Options
    reporter: Reporter = dataclasses.field(default_factory=Silent)
    alternatives: int = 0

    @property
    def languages(self) -> tuple[str | None, str | None]:
        return self.options.languages.locales

    def translate(self, sentences: Sequence[str]) -> list[list[Translation]]:
        search, wanted = self.options.search, self.alternatives + 1
        width = search.mbr or search.beam
        if wanted <= width or search.draws_samples:
            return self._searched(sentences, nbest=min(wanted, search.mbr or wanted))
        # A wider beam may find another best translation. Asking for alternatives should not change
        # the best one, so that comes from a search with the usual beam.
        best = self._searched(sentences)
        wider = self._searched(sentences, nbest=wanted, beam=wanted, mbr=None)
        return [
            [first, *(each for each in others if each.text != first.text)][:wanted]
            for (first,), others in zip(best, wider, strict=True)
        ]

    @without_cudnn_attention()
    def align(self, pairs: Sequence[SentencePair]) -> list[np.ndarray]:
        translator, languages = self.load(), self.options.languages
        pairs = [translator.capitals.for_alignment(pair, languages) for pair in pairs]
        model, vocabulary = translator.models[0], translator.vocabulary
        return soft_alignments(model, vocabulary, languages.leading, pairs)

    def _searched(
        self, sentences: Sequence[str], nbest: int = 1, **changes: int | None
    ) -> list[list[Translation]]:
        changes |= {"nbest": nbest, "split_sentences": False}  # These are sentences already.
        search = dataclasses.replace(self.options.search, **changes)  # type: ignore[arg-type]
        options, translator = dataclasses.replace(self.options, search=search), self.load()
        found = []
        with self.reporter.task("Translating", "sentences", len(sentences)) as advance:
            for start in range(0, len(sentences), _CHUNK_SENTENCES):
                lines = sentences[start : start + _CHUNK_SENTENCES]
                chunk = Chunk(start + 1, lines, [0] * len(lines))
                found += translator.translate_chunk(chunk, options, advance)
        return found


def check_usable(trained: ModelLanguages, changes: Sequence[str]) -> None:
    """Refuse a parser, and search settings that suit only lines. `changes` names those given."""
    if trained.vocabulary.target.brackets is not None:
        raise NmtError("This model is a parser, and does not translate. Use `nmt generate`.")
    if unfit := [key for key in changes if key in _FOR_LINES_ONLY]:
        raise NmtError(
            f"`search.{unfit[0]}` is for `nmt generate`. Here every sentence is translated by "
            "itself, and once."
        )
