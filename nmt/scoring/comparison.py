"""Check the texts, score systems side by side, and test whether one is significantly better."""

import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from nmt.config.settings import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent, counted
from nmt.registry import find
from nmt.scoring.metrics import (
    SACREBLEU_METRICS,
    Score,
    check_lengths_for_ter,
    compute,
    sacrebleu_metric,
)
from nmt.text.languages import UNKNOWN_LANGUAGE, language_of, unspaced_script
from nmt.text.lines import Text
from nmt.text.scripts import count_words, main_unspaced_script
from nmt.text.sentences import looks_split, looks_tokenised
from nmt.tokenizers.presplit import joined_into_words

Scores = dict[str, Score]  # The keys are the metrics' names.

_LENGTH_GROUPS = {"1-10": 10, "11-20": 20, "21-30": 30, "31-50": 50, "51+": float("inf")}
# These scripts get the tokenisers that sacreBLEU picks. Other scripts without spaces get `char`.
_TOKENISERS = {"Hani": "zh", "Jpan": "ja-mecab", "Kore": "ko-mecab"}


class Comparison:
    """A comparison scores each system's translation of one text. The first is the baseline."""

    def __init__(
        self,
        systems: Sequence[Text],
        references: Sequence[Text],
        source: Text | None,
        config: ScoreConfig,
        reporter: Reporter,
        confidence: bool = False,
        trained_on: int = 0,
    ) -> None:
        """`trained_on` counts the sources that the first system saw in training."""
        self._trained_on = trained_on
        self.systems, self.references, self.source = systems, references, source
        self.config = check_texts(systems, references, source, config, reporter)
        self._reporter, self._with_statistics = reporter, confidence or len(systems) > 1
        for first, second in itertools.combinations(systems, 2):
            if first.name == second.name:
                raise NmtError(f"{first.name} is given twice. Give each system once.")
            if first == second:
                reporter.warn(f"{first.name} and {second.name} are the same, so p means nothing.")

    @functools.cached_property
    def scores(self) -> list[Scores]:
        """Return each system's scores. Only sacreBLEU's metrics get intervals and p-values."""
        scores = [compute(system, self.references, self.config) for system in self.systems]
        if self._with_statistics:
            for name in self.config.metrics:
                self._add_statistics(scores, name)
        if self._trained_on:
            for score in scores[0].values():
                score.figures["trained_on"] = self._trained_on
        return scores

    def by_sentence(self, metrics: Sequence[str] = ()) -> list[dict[str, list[float]]]:
        """Return the score of each sentence, for each system and metric."""
        return [
            {name: self._sentence_scores(system, name) for name in metrics or self.config.metrics}
            for system in self.systems
        ]

    def by_length(self) -> dict[str, tuple[int, list[Scores]]]:
        """Return the number of sentences and each system's scores, by range of source length."""
        if self.source is None:
            raise NmtError("A table by length needs `source`, the text that was translated.")
        groups: dict[str, list[int]] = {label: [] for label in _LENGTH_GROUPS}
        for index, words in enumerate(map(count_words, self.source)):
            groups[next(k for k, most in _LENGTH_GROUPS.items() if words <= most)].append(index)
        return {
            label: (len(lines), [self._of_lines(each, lines, self.config) for each in self.systems])
            for label, lines in groups.items()
            if lines
        }

    def _sentence_scores(self, system: Text, name: str) -> list[float]:
        if name in SACREBLEU_METRICS:
            metric = sacrebleu_metric(name, self.config, for_sentences=True)
            rows = zip(system, *self.references, strict=True)
            return [metric.sentence_score(text, references).score for text, *references in rows]
        if find("metric", name).is_built_in:
            raise NmtError(f"{name} has no scores by sentence. Use {', '.join(SACREBLEU_METRICS)}.")
        config = dataclasses.replace(self.config, metrics=[name])
        return [self._of_lines(system, [n], config)[name].score for n in range(len(system))]

    def _of_lines(self, system: Text, indices: list[int], config: ScoreConfig) -> Scores:
        hypotheses, *references = (
            Text(text.name, [text[index] for index in indices])
            for text in (system, *self.references)
        )
        return compute(hypotheses, references, config)

    def _add_statistics(self, scores: list[Scores], name: str) -> None:
        """Give each system's score its bootstrap interval, and the chosen test's p-value."""
        if name not in SACREBLEU_METRICS:
            self._reporter.warn(
                f"{name} has no intervals or p-values: only sacreBLEU's metrics do."
            )
            return
        signature, results = self._paired_test(name, "bs")
        figures = [{"mean": float(each.mean), "ci": float(each.ci)} for each in results]
        if self.config.test == "randomisation" and len(self.systems) > 1:
            signature, results = self._paired_test(name, "ar")
        for extra, result in zip(figures[1:], results[1:], strict=True):
            extra["p_value"] = float(result.p_value)
        for own, extra in zip(scores, figures, strict=True):
            own[name] = dataclasses.replace(own[name], signature=signature, figures=extra)

    def _paired_test(self, name: str, kind: str) -> tuple[str, list]:
        systems: list[tuple[str, Sequence[str]]] = [
            (system.name, system) for system in self.systems
        ]
        metrics = {name: sacrebleu_metric(name, self.config)}
        signatures, results = PairedTest(systems, metrics, self.references, test_type=kind)()
        ((label, signature),) = signatures.items()
        return str(signature), results[label]


def score_quietly(hypotheses: list[str], references: list[str], config: ScoreConfig) -> Score:
    """Score nmt's own output by the first metric of `config`, without warnings about the text."""
    texts = [Text("output", hypotheses)], [Text("references", references)]
    return Comparison(*texts, None, config, Silent()).scores[0][config.metrics[0]]


def check_texts(
    systems: Sequence[Text],
    references: Sequence[Text],
    source: Text | None,
    config: ScoreConfig,
    reporter: Reporter,
) -> ScoreConfig:
    """Refuse or warn of what is wrong with the texts. Return `config` fitted to their script."""
    is_by_line = bool(set(config.metrics) - {"brackets"})  # Trees may take several lines each.
    sources = [] if source is None else [source]
    if all(systems):  # An empty system output gets a better message below.
        align([*systems, *references, *sources] if is_by_line else [systems[0], *sources])
    for system in systems:
        if not system:
            raise NmtError(f"{system.name} is empty. Give a file of translations, one a line.")
    for text in [*systems, *references] if config.remove_bpe else []:
        text[:] = map(joined_into_words, text)
    if is_by_line:
        _check_lines([*systems, *references], config.tokenize == "none", reporter)
    script = "Ethi" if _has_wordspaces(references[0]) else main_unspaced_script(references[0])
    if script and not unspaced_script(config.language):
        language = f"{language_of(config.language or UNKNOWN_LANGUAGE)}_{script}"
        config = dataclasses.replace(config, language=language)
    if "ter" in config.metrics:
        check_lengths_for_ter([*systems, *references], config)
    if "bleu" not in config.metrics:
        return config
    return dataclasses.replace(config, tokenize=pick_tokeniser(config, references[0], reporter))


def align(texts: Sequence[Text]) -> None:
    """Drop blank lines that an editor added at the very end. Any other surplus is an error."""
    shortest = min(texts, key=len)
    end = len(shortest)
    # If only some of the texts have a blank last line, they are already misaligned.
    is_in_step = len({bool("".join(text[end - 1 : end]).strip()) for text in texts}) == 1
    for text in texts:
        if len(text) > end and (any(map(str.strip, text[end:])) or not is_in_step):
            first, other = (texts[0], shortest) if text is texts[0] else (shortest, text)
            raise NmtError(
                f"{first.name} has {counted(len(first), 'line')} but {other.name} has "
                f"{len(other):,}. Line n of one must answer line n of the other: check that "
                "they are of the same test set."
            )
    for text in texts:
        del text[end:]


def _check_lines(texts: Sequence[Text], is_tokenised: bool, reporter: Reporter) -> None:
    for text in texts:
        _warn_if_not_raw(text, is_tokenised, reporter)
    irregular = [t for t in texts if not all(unicodedata.is_normalized("NFC", line) for line in t)]
    if irregular and (len(irregular) < len(texts) or _spell_a_word_differently(texts)):
        reporter.warn(
            f"{irregular[0].name} is not in Unicode's composed form, and writes some letters "
            "otherwise than another of the files does, as NFD does with accents. Such words cannot "
            "match: convert all files to NFC."
        )


def _spell_a_word_differently(texts: Sequence[Text]) -> bool:
    first, *others = (set(" ".join(text).split()) for text in texts)

    def composed(words: set[str]) -> set[str]:
        return {unicodedata.normalize("NFC", word) for word in words}

    return any(composed(first - other) & composed(other - first) for other in others)


def _warn_if_not_raw(text: Text, is_tokenised: bool, reporter: Reporter) -> None:
    if looks_split(text):
        reporter.warn(
            f"{text.name} still looks split into subwords (▁ or @@). "
            "That inflates BLEU. Score plain text against the untouched reference."
        )
    elif sum(line.endswith("))") for line in text) > len(text) / 2:
        reporter.warn(
            f"{text.name} looks like parse trees. For those, use `score.metrics=brackets`."
        )
    elif looks_tokenised(text) and not is_tokenised:
        reporter.warn(
            f"{text.name} looks tokenised: most lines end in a space and a full stop. "
            "Scores are comparable only on detokenised text."
        )


def _has_wordspaces(text: Text) -> bool:
    """Tell whether a text has wordspaces, which traditional Ethiopic uses in place of spaces."""
    sample = "".join(text[:100])
    return sample.count("\N{ETHIOPIC WORDSPACE}") > sample.count(" ") + 2 * len(text[:100])


def pick_tokeniser(config: ScoreConfig, reference: Text, reporter: Reporter) -> Any:
    name: str = config.tokenize
    if name == "auto":
        script = unspaced_script(config.language)
        name = _TOKENISERS.get(script, "char") if script else "13a"
        if _has_wordspaces(reference):
            name = "intl"  # `intl` splits at any punctuation, and so at the Ethiopic wordspace.
    sample = " ".join(reference[:100])
    if name == "13a" and count_words(sample) > 2 * len(sample.split()):
        reporter.warn(
            f"{reference.name} has few spaces, so BLEU on its words means little. Leave "
            "score.tokenize at auto, and name the language with `score.language`."
        )
    if name.endswith("mecab"):
        try:
            BLEU(tokenize=name)
        except RuntimeError:
            lack = f"The tokeniser {name} needs: pip install 'sacrebleu[{name[:2]}]'"
            if config.tokenize != "auto":
                raise NmtError(lack) from None
            reporter.warn(f"BLEU is on characters. {lack}")
            return "char"
    return name
