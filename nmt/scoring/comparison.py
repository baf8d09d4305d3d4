"""Check the texts, score systems side by side, and test whether one is significantly better."""

import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU

from nmt.config.sections.score import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent, counted
from nmt.scoring.metric import Score, Texts
from nmt.scoring.metrics import check_lengths_for_ter
from nmt.scoring.scorer import Measurement, Scorers
from nmt.scoring.significance import with_paired_test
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
        scorers: Scorers | None = None,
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
        self._scorers = scorers or Scorers(config.parts, reporter=reporter)
        self.measurements = {name: self._measure(name) for name in config.metrics}

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.systems]

    @functools.cached_property
    def scores(self) -> list[Scores]:
        """Return each system's scores, with intervals and p-values if those are wanted."""
        columns = {name: self._scores_by(name) for name in self.measurements}
        scores = [{name: own[n] for name, own in columns.items()} for n in range(len(self.systems))]
        if self._trained_on:
            for score in scores[0].values():
                score.figures["trained_on"] = self._trained_on
        return scores

    def by_sentence(self, metrics: Sequence[str] = ()) -> list[dict[str, list[float]]]:
        """Return the score of each sentence, for each system and metric."""
        columns = {
            name: self.measurements.get(name) or self._measure(name)
            for name in metrics or self.measurements
        }
        return [
            {name: own[number].sentence_scores for name, own in columns.items()}
            for number in range(len(self.systems))
        ]

    def by_length(self) -> dict[str, tuple[int, list[Scores]]]:
        """Return the number of sentences and each system's scores, by range of source length."""
        if self.source is None:
            raise NmtError("A table by length needs `source`, the text that was translated.")
        groups: dict[str, list[int]] = {label: [] for label in _LENGTH_GROUPS}
        for index, words in enumerate(map(count_words, self.source)):
            groups[next(k for k, most in _LENGTH_GROUPS.items() if words <= most)].append(index)
        return {
            label: (len(lines), self._of_lines(lines)) for label, lines in groups.items() if lines
        }

    def _measure(self, name: str) -> list[Measurement]:
        texts = (Texts(each, self.references, self.source, self.config) for each in self.systems)
        return list(map(self._scorers[name].measure, texts))

    def _of_lines(self, indices: list[int]) -> list[Scores]:
        return [
            {name: own[number].of_lines(indices).score for name, own in self.measurements.items()}
            for number in range(len(self.systems))
        ]

    def _scores_by(self, name: str) -> list[Score]:
        measured = self.measurements[name]
        scores = [each.score for each in measured]
        if not self._with_statistics:
            return scores
        if not all(each.can_be_resampled for each in measured):
            self._reporter.warn(
                f"{name} has no intervals or p-values, since it gives only the score of a whole "
                "text. docs/reference/parts.md says how a metric gets them."
            )
            return scores
        return with_paired_test(measured, self.config.test)


def score_quietly(
    hypotheses: list[str],
    references: list[str],
    config: ScoreConfig,
    sources: list[str] | None = None,
    scorers: Scorers | None = None,
) -> Score:
    """Score nmt's own output by the first metric of `config`, without warnings about the text."""
    texts = [Text("output", hypotheses)], [Text("references", references)]
    source = None if sources is None else Text("sources", sources)
    return Comparison(*texts, source, config, Silent(), scorers=scorers).scores[0][
        config.metrics[0]
    ]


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
    for text in [*systems, *references, *sources] if config.remove_bpe else []:
        text[:] = map(joined_into_words, text)
    if is_by_line:
        _check_lines([*systems, *references], config.tokenize == "none", reporter)
    sample = (references or systems)[0]
    script = "Ethi" if _has_wordspaces(sample) else main_unspaced_script(sample)
    if script and not unspaced_script(config.language):
        language = f"{language_of(config.language or UNKNOWN_LANGUAGE)}_{script}"
        config = dataclasses.replace(config, language=language)
    if "ter" in config.metrics:
        check_lengths_for_ter([*systems, *references], config)
    if "bleu" not in config.metrics:
        return config
    return dataclasses.replace(config, tokenize=pick_tokeniser(config, sample, reporter))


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
