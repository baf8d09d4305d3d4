"""Order a sentence's candidate translations by metrics and by other models.

nmt.scoring is imported late throughout, since it is slow to import and most searches never need it.
"""

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nmt.config.sections.score import ScoreConfig
from nmt.config.sections.search import SearchConfig
from nmt.errors import NmtError, suggest
from nmt.inference.mbr import expected_utilities
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.model.languages import ChosenLanguages
from nmt.progress import Silent
from nmt.registry import find, names, with_part_settings
from nmt.storage.files import content_hash, file_hash
from nmt.text.directions import Direction
from nmt.text.lines import Text

if TYPE_CHECKING:
    from nmt.inference.candidates import Candidate
    from nmt.inference.translator import Translator
    from nmt.scoring.scorer import Scorer

_TOO_LONG = -1000.0  # A pair that a model cannot take gets this log-probability for each token.


def _models_of(rerank: Sequence[str]) -> list[str]:
    return [name for name in rerank if name not in names("metric")]


def hashes_of_models(rerank: Sequence[str]) -> list[str | None]:
    """Hash the weights of the models that rerank, since a stored translation depends on them."""
    files = (Path(name) / WEIGHTS for name in _models_of(rerank))
    return [file_hash(file) if file.exists() else None for file in files]


def hashes_of_plugins(search: Mapping[str, Any]) -> dict[str, str]:
    """Hash the code of each loaded plug-in that these `search.*` settings let choose the output."""
    metrics = [search.get("mbr_metric")] if search.get("mbr") else search.get("rerank", [])
    wanted = {"processor": search.get("processors", []), "metric": metrics}
    parts = (
        find(kind, name) for kind, own in wanted.items() for name in own if name in names(kind)
    )
    return {str(part): content_hash(part.source_code()) for part in parts if not part.is_built_in}


def check_reranking(search: SearchConfig, languages: ChosenLanguages) -> None:
    """Refuse settings that cannot work, before any search."""
    if search.rerank_weights and len(search.rerank_weights) != len(search.rerank):
        raise NmtError("`search.rerank_weights` needs one number for each of `search.rerank`.")
    if search.rerank and search.mbr:
        raise NmtError("`search.rerank` cannot go with `search.mbr`, since each picks the best.")
    if search.rerank and search.beam == 1:
        raise NmtError("`search.rerank` needs several candidates. Raise `search.beam` above 1.")
    if not search.is_reranked:
        return
    from nmt.scoring.scorer import class_of

    models = _models_of(search.rerank)
    for name in models:
        if not Path(name).exists():
            raise NmtError(
                f"`search.rerank` names {name}, which is neither a model's folder nor a metric. "
                f"{suggest(name, names('metric'))}"
            )
        _is_reverse(model := ModelFolder(Path(name)), languages)
        if model.config.tokens.factors:
            raise NmtError(f"{name} needs source factors, so it cannot be in `search.rerank`.")
    metrics = [search.mbr_metric] if search.mbr else [m for m in search.rerank if m not in models]
    for name in metrics:
        if class_of(name).needs_reference and not search.mbr:
            raise NmtError(
                f"{name} needs a reference, so it cannot rerank. To take the other candidates for "
                f"references, give `search.mbr` and search.mbr_metric={name}."
            )
    given = [f"{name}.{key}" for name, own in search.metric_settings.items() for key in own]
    with_part_settings(ScoreConfig(metrics, search.metric_settings), given)


def _is_reverse(model: ModelFolder, languages: ChosenLanguages) -> bool:
    """Tell whether a model translates only the other way, and so judges the source."""
    source, target = languages.locales
    if not (source and target) or model.languages.translates(Direction(source, target)):
        return False
    if model.languages.translates(Direction(target, source)):
        return True
    raise NmtError(
        f"{model} translates neither {source}-{target} nor its reverse, so it cannot rerank. "
        "Check `search.rerank`."
    )


class Reranker:
    """A reranker loads each metric and model on first use. Threads take turns with it."""

    def __init__(self) -> None:
        self._lock, self._loaded = threading.Lock(), dict[str, Any]()

    def ordered(
        self,
        sources: Sequence[str],
        candidates: Sequence[Sequence["Candidate"]],
        search: SearchConfig,
        languages: ChosenLanguages,
        device: str,
    ) -> list[list["Candidate"]]:
        """Order each source's candidates, the best first. `search.rerank` also sets the scores."""
        texts = [[text for text, _ in own] for own in candidates]
        with self._lock:
            if search.mbr:
                scorer = self._scorer(search.mbr_metric, search, device)
                utility = functools.partial(_by_metric, scorer, languages)
                scores = expected_utilities(utility, sources, texts, scorer.metric.needs_reference)
            else:
                scores = self._weighted(sources, candidates, search, languages, device)
        lists = []
        for own, values in zip(candidates, scores, strict=True):
            ranked = sorted(zip(own, values, strict=True), key=lambda each: -each[1])
            lists.append(
                [
                    (text, found if search.mbr else found._replace(score=value))
                    for (text, found), value in ranked
                ]
            )
        return lists

    def _weighted(
        self,
        sources: Sequence[str],
        candidates: Sequence[Sequence["Candidate"]],
        search: SearchConfig,
        languages: ChosenLanguages,
        device: str,
    ) -> list[list[float]]:
        """Return each candidate's weighted sum of scores."""
        repeated = [source for source, own in zip(sources, candidates, strict=True) for _ in own]
        texts = [text for own in candidates for text, _ in own]
        total = search.own_weight * np.array([each.score for own in candidates for _, each in own])
        weights = search.rerank_weights or [1.0] * len(search.rerank)
        for name, weight in zip(search.rerank, weights, strict=True):
            if name in names("metric"):
                scores = _by_metric(self._scorer(name, search, device), languages, texts, repeated)
            else:
                scores = _by_model(*self._model(name, device), languages, texts, repeated)
            total += weight * np.array(scores)
        return [each.tolist() for each in np.split(total, np.cumsum([*map(len, candidates)])[:-1])]

    def _scorer(self, name: str, search: SearchConfig, device: str) -> "Scorer":
        from nmt.scoring.scorer import Scorers

        if (key := content_hash(name, search.metric_settings.get(name))) not in self._loaded:
            self._loaded[key] = Scorers(search.metric_settings, device)[name]
        return self._loaded[key]

    def _model(self, name: str, device: str) -> tuple[ModelFolder, "Translator"]:
        from nmt.inference.translator import Translator  # That module imports this one.

        if name not in self._loaded:
            folder = ModelFolder(Path(name))
            self._loaded[name] = folder, Translator.of([folder], Silent(), device)
        return self._loaded[name]


def _by_metric(
    scorer: "Scorer",
    languages: ChosenLanguages,
    hypotheses: Sequence[str],
    sources: Sequence[str],
    *references: Sequence[str],
) -> list[float]:
    """Return the sentences' scores, negated if need be so that a higher one is better."""
    from nmt.scoring.comparison import pick_tokeniser
    from nmt.scoring.metric import Texts

    config = ScoreConfig([scorer.name], language=languages.target)
    config = dataclasses.replace(config, tokenize=pick_tokeniser(config, Text("", []), Silent()))
    others = [Text("the other candidates", each) for each in references]
    texts = Texts(Text("the candidates", hypotheses), others, Text("the sources", sources), config)
    sign = 1 if scorer.metric.higher_is_better else -1
    return [sign * score for score in scorer.measure(texts).sentence_scores]


def _by_model(
    folder: ModelFolder,
    translator: "Translator",
    languages: ChosenLanguages,
    hypotheses: Sequence[str],
    sources: Sequence[str],
) -> list[float]:
    """Return the mean log-probability of each candidate's tokens, or in reverse of the source's."""
    way = -1 if _is_reverse(folder, languages) else 1
    source_lang, target_lang = languages.locales[::way]
    pairs = (sources, hypotheses)[::way]
    found = translator.log_probs(*pairs, source_lang=source_lang, target_lang=target_lang)
    return [sum(own) / len(own) if own else _TOO_LONG for own in found]
