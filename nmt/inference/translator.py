"""`nmt.Translator` translates raw text into raw text, with one output line for each input line."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import torch

from nmt.config.effects import without_effect
from nmt.config.settings import Config
from nmt.data.factors import in_order
from nmt.errors import NmtError
from nmt.formats.segments import Segments
from nmt.inference.chunk_translator import ChunkTranslator, summarise_warnings
from nmt.inference.glossary import Glossary
from nmt.inference.hidden_states import HiddenStates, hidden_states
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.segments import (
    Chunk,
    Translation,
    cut_into_chunks,
)
from nmt.model.folder import ModelFolder
from nmt.model.quantisation import default_precision, load_for_search
from nmt.model.shortlist import Shortlists
from nmt.model.transformer import Transformer
from nmt.model.weights import in_float32, load_model
from nmt.progress import Reporter
from nmt.registry import load_user_dir
from nmt.runtime.allocator import without_garbage_collection
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.devices import pick_device
from nmt.search.decoder import Decoder
from nmt.storage.files import Location, Paths, as_paths
from nmt.text.lines import checked_lines

_MANY_LINES = 100


class _Stored(NamedTuple):
    folder: Path
    notes: Mapping[str, Any]  # The weights had these notes, with their checksum, when they loaded.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Translator(ChunkTranslator):
    """A translator turns raw sentences into raw sentences with a model. Make one with `load`.

    A translator never changes, so several threads may use it at once.
    """

    stored: Sequence[_Stored] = ()  # `model` is read from here when it is first used.

    @classmethod
    def load(
        cls,
        folder: Paths,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        compile: bool = False,
        user_dir: Paths = (),
        reporter: Reporter | None = None,
    ) -> Self:
        """Open a model folder, or a list of them as an ensemble.

        The model runs on CUDA where that is present, unless `device` says otherwise. `precision`
        may be int8 on a CPU, and bf16 or fp16 on a GPU. By default it is that of the stored
        weights, but a GPU computes in half precision. `compile` is for a model with plug-ins on a
        GPU, and takes about a minute. `user_dir` holds the plug-ins that the model needs.
        """
        if not as_paths(folder):
            raise NmtError("Give at least one model folder.")
        for plugins in as_paths(user_dir):
            load_user_dir(plugins)
        folders = list(map(ModelFolder, as_paths(folder)))
        return cls.of(folders, reporter or Reporter(), device, precision, compile)

    @classmethod
    def of(
        cls,
        folders: Sequence[ModelFolder],
        reporter: Reporter,
        device: str | torch.device | None = None,
        precision: str | None = None,
        compile: bool = False,
    ) -> Self:
        """Load folders that are open already."""
        place = pick_device(device)
        chosen = precision or default_precision(folders, place)
        if not precision and chosen in ("bf16", "fp16") and place.type == "cpu":
            reporter.note(
                f"The weights stay in {chosen}. Most CPUs are faster with int8 or float32."
            )
        models = [load_for_search(each, place, chosen, reporter) for each in folders]
        vocabulary = folders[0].vocabulary
        for other in folders[1:]:
            if other.vocabulary.hash != vocabulary.hash:
                raise NmtError(
                    f"{other} has another vocabulary than {folders[0]}, so they cannot be an "
                    "ensemble. Train its members on one prepared corpus, with different seeds."
                )
        if len({model.config.tokens.language_tokens for model in models}) > 1:
            raise NmtError(
                f"{folders[0]} and another of the models differ in train.language_tokens, so they "
                "cannot be an ensemble."
            )
        if any(each.config.tokens.factors != models[0].config.tokens.factors for each in models):
            raise NmtError("The members of an ensemble must have the same source factors.")
        listed = next(filter(None, (each.shortlist for each in folders)), None)
        shortlists = Shortlists.read(listed, vocabulary) if listed else None
        stored = [_Stored(each.path.absolute(), each.notes) for each in folders]
        decoder = Decoder.fastest(models, reporter, compile)
        return cls(decoder, vocabulary, reporter, shortlists, stored=stored)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | Location | None = None,
        prefixes: Iterable[str] | None = None,
        factors: Mapping[str, Iterable[str]] | None = None,
        alignments: bool = False,
        **search: Unpack[SearchOptions],
    ) -> list[str]:
        """Return one translation for each sentence, in order. A blank one gives an empty string.

        The keywords are those of `alternatives`, such as `beam=4` and `lenpen=0.6`.
        """
        if search.get("nbest", 1) != 1 or alignments:
            raise NmtError(
                "translate() gives one text each. For nbest or alignments, call alternatives()."
            )
        found = self.alternatives(
            sentences,
            source_lang=source_lang,
            target_lang=target_lang,
            glossary=glossary,
            prefixes=prefixes,
            factors=factors,
            **search,
        )
        return [alternatives[0].text for alternatives in found]

    def alternatives(
        self,
        sentences: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        glossary: Mapping[str, str] | Location | None = None,
        prefixes: Iterable[str] | None = None,
        factors: Mapping[str, Iterable[str]] | None = None,
        alignments: bool = False,
        **search: Unpack[SearchOptions],
    ) -> list[list[Translation]]:
        """Return up to `nbest` translations of each sentence, each with its scores and warnings.

        A multilingual model needs `target_lang`, and may need `source_lang`. `glossary` maps source
        terms to target terms, or names a file of them. `prefixes` holds the start of each
        sentence's translation. `factors` has a line of labels for each sentence, under the name of
        each of the model's source factors. The other keywords are the `search.*` settings, and
        those left out keep the model's defaults.
        """
        languages = self.languages.choose(source_lang, target_lang, self.reporter)
        terms = None if glossary is None else Glossary.of(glossary, languages, self.reporter)
        starts = None if prefixes is None else checked_lines(prefixes)
        options = Options.checked(
            self.search, search, languages, terms, alignments, "prefixes" if starts else None
        )
        if search.keys() - {"beam", "lenpen", "nbest"}:  # The usual calls are spared the check.
            keys = [f"search.{key}" for key in search]
            for warning in without_effect(Config(search=options.search), keys):
                self.reporter.warn(warning)
        lines, is_sampling = checked_lines(sentences), options.search.draws_samples
        lines = Segments(lines) if isinstance(sentences, Segments) else lines
        beside: dict[str, Any] = {"factors": self._cells(factors), "is_sampling": is_sampling}
        chunks = list(cut_into_chunks([lines], sys.maxsize, starts, **beside))
        if not chunks:
            return []
        with without_garbage_collection() if len(lines) >= _MANY_LINES else nullcontext():
            results = self.translate_chunk(chunks[0], options)
        for warning in summarise_warnings(chunks[0], options, results):
            self.reporter.warn(warning)
        return results

    def log_probs(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        factors: Mapping[str, Iterable[str]] | None = None,
    ) -> list[list[float]]:
        """Return, for each pair, the natural log-probability of each target token and the end.

        A pair that is too long for the model gets an empty list.
        """
        chunk = _chunk_of_pairs(sources, targets, self._cells(factors))
        languages = self.languages.choose(source_lang, target_lang, self.reporter)
        return self.score_chunk(chunk, languages.leading)

    @without_cudnn_attention()
    def hidden_states(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        factors: Mapping[str, Iterable[str]] | None = None,
        gradients: bool = False,
    ) -> list[HiddenStates]:
        """Run `model` on each pair, and return the states after each of its layers.

        Each result has `encoder` and `decoder`, as [layers, tokens, d_model], and `source_tokens`,
        `target_tokens` and `target_ids`. With `gradients`, the states keep autograd's graph.
        """
        chunk = _chunk_of_pairs(sources, targets, self._cells(factors))
        languages = self.languages.choose(source_lang, target_lang, self.reporter)
        pairs = self.encode_pairs(chunk, languages.leading)
        if pairs.too_long:
            raise NmtError(f"{pairs.too_long}, which the model cannot read. Shorten the pair.")
        with torch.set_grad_enabled(gradients):
            return hidden_states(self.model, self.vocabulary, pairs.sources, pairs.targets)

    def _cells(self, factors: Mapping[str, Iterable[str]] | None) -> list[tuple[str, ...]] | None:
        columns = map(checked_lines, in_order(self.factors.labels, factors or {}))
        return list(itertools.zip_longest(*columns, fillvalue="")) if factors else None

    @functools.cached_property
    def model(self) -> Transformer:
        """Return the plain `torch.nn.Module`, in float32 and eval mode, on the translator's device.

        It takes hooks and gives gradients. Search has a copy of its own in a faster form, so
        changes to this one affect `hidden_states`, but no translation.
        """
        if len(self.stored) != 1:
            raise NmtError("An ensemble has several models. Load the one that you want by itself.")
        (path, notes), device = self.stored[0], self.models[0].device
        if (folder := ModelFolder(path)).notes != notes:
            raise NmtError(f"{path} has changed since this translator read it. Load it again.")
        with torch.inference_mode(False):
            return load_model(folder, in_float32).to(device)

    @property
    def directions(self) -> list[tuple[str, str]]:
        """Return the (source, target) languages of the model's training, as its folder says."""
        config = self.models[0].config
        if config.default_source and config.default_target and not config.directions:
            return [(config.default_source, config.default_target)]
        if self.languages.is_multilingual or not (config.source_lang and config.target_lang):
            return [(source, target) for source, target in self.languages.directions]
        return [(config.source_lang, config.target_lang)]


def _chunk_of_pairs(
    sources: Iterable[str], targets: Iterable[str], factors: list[tuple[str, ...]] | None
) -> Chunk:
    sources, targets = checked_lines(sources), checked_lines(targets)
    for name, given in (("targets", targets), ("lines of factors", factors or sources)):
        if len(sources) != len(given):
            raise NmtError(f"There are {len(sources)} sources but {len(given)} {name}.")
    return Chunk(1, sources, [], references=targets, factors=factors)
