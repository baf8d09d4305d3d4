"""Define the options of a translation, and refuse those that cannot go together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict

from nmt.config.sections.search import OF_SAMPLING, SearchConfig
from nmt.config.validation import PartSettings, changed, flatten, section
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary
from nmt.inference.reranking import check_reranking
from nmt.model.languages import ChosenLanguages
from nmt.registry import with_part_settings

Precision = Literal["float32", "int8", "bf16", "fp16"]


class SearchOptions(TypedDict, total=False):
    """These keywords are the `search.*` settings. Those left out keep the model's own values."""

    beam: int
    lenpen: float
    length_penalty: Literal["gnmt", "power"]
    stop: Literal["bound", "first", "estimate"]
    max_len_a: float
    max_len_b: int
    min_len: int
    max_input_tokens: int
    batch_size: int | None
    max_tokens: int | None
    nbest: int
    diverse_beam_groups: int
    diverse_beam_strength: float
    sampling: bool
    temperature: float
    top_k: int | None
    top_p: float | None
    epsilon: float | None
    seed: int
    mbr: int | None
    mbr_beta: float
    mbr_metric: str
    rerank: list[str]
    rerank_weights: list[float]
    own_weight: float
    metric_settings: dict[str, dict[str, Any]]
    prefix: str | None
    no_repeat_ngram: int | None
    banned_words: list[str]
    processors: list[str]
    parts: PartSettings
    glossary_beam: int
    split_sentences: bool | None
    well_formed: bool
    shortlist: bool


@dataclass(frozen=True)
class Options:
    search: SearchConfig
    languages: ChosenLanguages = field(default_factory=ChosenLanguages)
    glossary: Glossary | None = None
    alignments: bool = False
    needs_shortlist: bool = False  # The caller asked for one, so the model's lack is an error.

    @classmethod
    def checked(
        cls,
        defaults: SearchConfig,
        changes: Mapping[str, Any],
        languages: ChosenLanguages,
        glossary: Glossary | None = None,
        alignments: bool = False,
        prefixes_as: str | None = None,
    ) -> Self:
        """Apply and check `changes`. `prefixes_as` names any argument that gave line prefixes."""
        search = changed_search(defaults, changes)
        check_reranking(search, languages)
        has_other_beam = changes.get("beam", search.mbr) != search.mbr
        if search.mbr and (has_other_beam or any(changes.get(k) is not None for k in OF_SAMPLING)):
            search = replace(search, sampling=True)  # A value given as its default counts too.
        if search.draws_samples:
            drawing = "samples for `search.mbr`" if search.mbr else "`search.sampling`"
            # As with fairseq, the beam may be given as 1, or as the number of samples.
            if changes.get("beam", 1) not in (1, search.nbest) and not search.rerank:
                raise NmtError(
                    "`search.beam` cannot go with `search.mbr`, which sets the beam itself."
                    if search.mbr
                    else f"`search.beam` cannot go with {drawing}. For several samples, give "
                    "`search.nbest`."
                )
            if glossary:
                raise NmtError(f"`glossary` needs beam search, so it cannot go with {drawing}.")
        else:
            for key in OF_SAMPLING:
                if key in changes and getattr(search, key) != getattr(SearchConfig, key):
                    raise NmtError(
                        f"`search.{key}` shapes random draws. Add `search.sampling` or "
                        "`search.mbr`."
                    )
        by_mbr = search.mbr or (search.sampling and not search.rerank)
        name, most = ("mbr", search.mbr) if by_mbr else ("beam", search.beam)
        if most and search.nbest > most:
            raise NmtError(
                f"`search.nbest={search.nbest}` needs `search.{name}={search.nbest}` or more, "
                f"not {most}."
            )
        if search.diverse_beam_groups > 1:
            _check_groups(search, glossary)
        if prefixes_as and search.prefix:
            raise NmtError(f"Give `search.prefix` or `{prefixes_as}`, not both.")
        return cls(search, languages, glossary, alignments, bool(changes.get("shortlist")))


def changed_search(defaults: SearchConfig, changes: Mapping[str, Any]) -> SearchConfig:
    """Apply `changes`, and give the chosen logits processors all their settings."""
    flat = flatten(SearchConfig, changes)
    plain = {key: value for key, value in flat.items() if not key.startswith("parts.")}
    search, given = changed(defaults, plain, "search."), section(flat, "parts")
    if not (search.processors or search.parts or given):
        return search
    parts = {name: dict(own) for name, own in search.parts.items()}
    for key, value in given.items():
        name, _, own_key = key.partition(".")
        parts.setdefault(name, {})[own_key] = value
    return with_part_settings(replace(search, parts=parts), given)


def _check_groups(search: SearchConfig, glossary: Glossary | None) -> None:
    groups = search.diverse_beam_groups
    if search.draws_samples or glossary:
        other = "sampling" if search.draws_samples else "`glossary`"
        raise NmtError(
            f"Diverse beam search cannot go with {other}. Give `search.diverse_beam_groups=1`."
        )
    name, width = ("mbr", search.mbr) if search.mbr else ("beam", search.beam)
    if width % groups:
        raise NmtError(
            f"`search.diverse_beam_groups={groups}` divides the beam evenly, so it needs "
            f"`search.{name}={width + -width % groups}` or another multiple, not {width}."
        )
