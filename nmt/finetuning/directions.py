"""Match a run's directions to the languages of the model that it fine-tunes."""

from collections.abc import Sequence
from pathlib import Path

from nmt.config.sections.train import TrainConfig
from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.model.languages import ModelLanguages
from nmt.text.directions import Direction, languages_of, listed, targets_of
from nmt.text.languages import PLACEHOLDERS, find_language, spellings_of
from nmt.text.lines import read_lines

# This type lists each corpus's directions, as the model spells them. The list is empty for a run
# whose model is told nothing of its languages.
RunDirections = list[list[Direction]]


def languages_with_tokens(
    corpora: Sequence[Corpus], model: ModelLanguages, config: TrainConfig
) -> list[str]:
    """Return the languages that need a token in the vocabulary, as the corpora spell them."""
    wanted = [direction for corpus in corpora for direction in corpus.directions]
    if config.vocabulary_from:
        return languages_of(wanted) if corpora[0].is_multilingual else []
    if not model.placement or model.names_languages or _brings_own_tags(corpora, model):
        return []
    return languages_of(wanted) if model.needs_source else targets_of(wanted)


def _brings_own_tags(corpora: Sequence[Corpus], model: ModelLanguages) -> bool:
    """Tell whether text for an OPUS-MT model has its tags already, or names no one language."""
    if model.directions or model.takes_any_direction or any(c.is_multilingual for c in corpora):
        return False
    firsts = [next(read_lines(corpus.files("train")[0])) for corpus in corpora]
    return any(model.vocabulary.source.split_tag(line)[0] for line in firsts) or any(
        corpus.target_lang in PLACEHOLDERS or spellings_of(corpus.target_lang, model.codes)[1:]
        for corpus in corpora
    )


def directions_of_fine_tuning(
    corpora: Sequence[Corpus], start: ModelLanguages, folder: Path
) -> RunDirections:
    """Return each corpus's directions in the spelling of the pretrained model `start`.

    `start` must have the tokens of all new languages, unless it has no language tokens at all.
    """
    wanted = [direction for corpus in corpora for direction in corpus.directions]
    if not start.placement:
        if not corpora[0].is_multilingual:
            refuse_multilingual_additions(corpora)
            return []
        if len(targets := targets_of(wanted)) > 1:
            raise NmtError(
                f"{folder} has no language tokens, so it cannot learn to choose among "
                f"{listed(targets)}. Fine-tune it for one of them, or leave out `init_from`."
            )
        return [corpus.directions for corpus in corpora]

    if _brings_own_tags(corpora, start):
        return []

    def respelt(direction: Direction) -> Direction:
        source, target = direction
        if start.names_languages:
            known = (spellings_of(code, start.codes) or [code] for code in direction)
            return Direction(*(spellings[0] for spellings in known))
        if start.needs_source:
            source = find_language(source, start.codes, str(folder))
        else:  # No token names the source, so it may be a new language.
            source = next(iter(spellings_of(source, languages_of(start.directions))), source)
        return Direction(source, find_language(target, start.codes, str(folder)))

    for corpus in corpora:
        by_spelling: dict[Direction, Direction] = {}
        for each in corpus.directions:
            if (other := by_spelling.setdefault(respelt(each), each)) != each:
                raise NmtError(
                    f"{folder} would take both {other} and {each} for {respelt(each)}, since it "
                    "has no token to tell them apart. Fine-tune it on one of them, or give a "
                    "variety a token of its own with `related`."
                )
    return [list(map(respelt, corpus.directions)) for corpus in corpora]


def refuse_multilingual_additions(corpora: Sequence[Corpus]) -> None:
    other = next((corpus for corpus in corpora[1:] if corpus.is_multilingual), None)
    if other and not corpora[0].is_multilingual:
        raise NmtError(
            f"{other.name} has several directions, so it cannot be mixed into {corpora[0].name}, "
            "which has one. Swap the two, or give each of them as a `corpus`."
        )
