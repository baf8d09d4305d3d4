"""Decide which of a run's languages get a new token, and how each token's embedding starts."""

from collections.abc import Sequence
from pathlib import Path

from nmt.config.sections.train import TrainConfig
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.directions import listed
from nmt.text.languages import (
    find_language,
    is_covered_by,
    is_known_language,
    nearest_languages,
    spellings_of,
    with_name,
)


def new_languages(
    needed: Sequence[str],
    codes: Sequence[str],
    folder: Path,
    config: TrainConfig,
    reporter: Reporter,
) -> dict[str, str | None]:
    """Map each language that needs a new token to the one that it starts as, or else to None."""
    related = _related(needed, codes, folder, config)
    new: dict[str, str | None] = {}
    for code in needed:
        found = spellings_of(code, [*codes, *new, *related])
        if code in related or not found:
            new[code] = related.get(code)
            reporter.note(_describe(code, new[code], codes, config))
        elif len(found) == 1 and not is_covered_by(code, found[0]):
            reporter.note(
                f"Training {code} under the token of {with_name(found[0])}. Name it in "
                "`train.related_languages` to give it one of its own."
            )
    return new


def _related(
    needed: Sequence[str], codes: Sequence[str], folder: Path, config: TrainConfig
) -> dict[str, str]:
    """Return `train.related_languages`, from the corpora's spellings to the model's."""
    related = {}
    for name, like in config.related_languages.items():
        if len(found := spellings_of(name, needed)) != 1:
            those = f"Those that need one are {listed(needed)}" if needed else "This run needs none"
            raise NmtError(
                f"`related` is for a language that gets a new token, and {name} does not. "
                f"{those}, so leave {name} out."
            )
        (code,) = found
        if own := [each for each in spellings_of(code, codes) if is_covered_by(code, each)]:
            raise NmtError(f"{folder} has {code} already, as {own[0]}. Leave it out of `related`.")
        related[code] = find_language(like, codes, str(folder))
    return related


def _describe(code: str, like: str | None, codes: Sequence[str], config: TrainConfig) -> str:
    text = f"Adding the language {with_name(code)}"
    if like:
        return f"{text}, which starts as {like}."
    if config.init_from:
        text += (
            ", which starts as the mean of the others. With `train.related_languages` it can "
            "start as one of them"
        )
    # An unknown code gets only a hint, since nmt has no name for thousands of real languages.
    if not is_known_language(code) and (nearest := nearest_languages(code, codes)):
        text += f". If {code} is a typo, the model has {nearest}"
    return f"{text}."
