"""Find out which languages a model has, and which of them a caller means."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nmt.config.sections.train import LanguageTokens
from nmt.config.validation import checked
from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.progress import Reporter
from nmt.text.directions import Direction, languages_of, listed, sources_of, targets_of
from nmt.text.languages import (
    as_code,
    english_name,
    find_language,
    is_known_language,
    language_of,
    locale_codes,
    short_code,
    spellings_of,
)
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds, leading_ids

_SEVERAL = "mul"  # OPUS-MT uses this code for a side with many languages.


class ChosenLanguages(NamedTuple):
    """A translation uses these languages. One is None if it is neither named nor needed."""

    source: str | None = None
    target: str | None = None
    leading: LeadingIds = LeadingIds()
    # Files and clients write the source and the target like this, such as de for mBART's de_DE.
    locales: tuple[str | None, str | None] = (None, None)


@dataclass(frozen=True)
class ModelLanguages:
    config: ModelConfig
    vocabulary: Vocabulary

    @property
    def placement(self) -> LanguageTokens | Literal["prompt"] | None:
        """Return how the model is told its languages. For OPUS-MT, only its tags show this."""
        if self.config.tokens.prompt:
            return "prompt"
        has_tags = self.vocabulary.source.tags and self.vocabulary.source.needs_tag
        return self.config.tokens.language_tokens or ("source_tag" if has_tags else None)

    @property
    def directions(self) -> list[Direction]:
        """Return the directions that the model was trained on, or [] if it does not list them."""
        return [Direction(*each) for each in self.config.directions]

    @property
    def takes_any_direction(self) -> bool:
        """Return whether any two of the model's languages can be paired, as in NLLB.

        NLLB has 40,000 directions, and lists none.
        """
        tokens = self.config.tokens
        return bool(tokens.language_tokens or tokens.prompt) and not self.config.directions

    @property
    def names_languages(self) -> bool:
        """Return whether a prompt names the languages in English, as T5's does, without tokens."""
        return self.placement == "prompt" and not self.vocabulary.source.language_ids

    @property
    def needs_source(self) -> bool:
        return self.placement == "both_sides" or "{source}" in (self.config.tokens.prompt or "")

    @property
    def is_multilingual(self) -> bool:
        return bool(self.placement or self.directions[1:])

    @property
    def codes(self) -> list[str]:
        """Return the codes of the languages that a multilingual model can be asked for."""
        with_tokens = self.vocabulary.source.language_ids if self.placement else {}
        return list(with_tokens) or languages_of(self.directions)

    @functools.cached_property
    def _locales(self) -> dict[str, str]:
        return locale_codes(self.codes)

    def locale_of(self, code: str) -> str:
        """Return the code that files and clients use for one of the model's languages."""
        return self._locales.get(code) or short_code(code)

    def find(self, wanted: str) -> str:
        """Return the model's own code for a language."""
        if self.names_languages and not spellings_of(wanted, self.codes):
            if is_known_language(code := as_code(wanted)):
                return language_of(code)
            if not self.codes:
                raise NmtError(f"The language {wanted} is unknown. Give a code or name, like de.")
        return find_language(wanted, self.codes, "The model")

    def can_be_asked_for(self, code: str) -> bool:
        is_named = self.names_languages and is_known_language(code)
        return is_named or bool(spellings_of(code, self.codes))

    def translates(self, direction: Direction) -> bool:
        """Return whether the model was made for this direction, as far as its folder says."""
        if self.directions:
            sources, targets = (
                spellings_of(code, languages_of(self.directions)) for code in direction
            )
            return any(d.source in sources and d.target in targets for d in self.directions)
        if self.takes_any_direction:
            return all(map(self.can_be_asked_for, direction[not self.needs_source :]))
        if self.placement and not spellings_of(direction.target, self.codes):
            return False
        stated = self.config.source_lang, None if self.placement else self.config.target_lang
        return not any(map(_contradicts, stated, direction))

    def choose(
        self, source_lang: str | None, target_lang: str | None, reporter: Reporter
    ) -> ChosenLanguages:
        """Resolve the caller's languages. One may be None if only one fits or none is needed."""
        source_lang = checked("`source_lang`", source_lang, str | None)
        target_lang = checked("`target_lang`", target_lang, str | None)
        chosen = self._choose(source_lang, target_lang, reporter)
        source, target = (code and self.locale_of(code) for code in (chosen.source, chosen.target))
        return chosen._replace(locales=(source, target))

    def _choose(
        self, source_lang: str | None, target_lang: str | None, reporter: Reporter
    ) -> ChosenLanguages:
        if not self.is_multilingual:
            return ChosenLanguages(
                self._as_stated(source_lang, self.config.source_lang, "source_lang"),
                self._as_stated(target_lang, self.config.target_lang, "target_lang"),
            )
        source_lang = source_lang or self.config.default_source
        target_lang = target_lang or self.config.default_target
        target = self.find(target_lang) if target_lang else None
        if self.takes_any_direction:
            return self._among_all(source_lang, target)
        if not self.directions:  # The model's tags name its targets, and a line may have its own.
            source = self._as_stated(source_lang, self.config.source_lang, "source_lang")
            leading = self.leading_ids(Direction("", target)) if target else LeadingIds()
            return ChosenLanguages(source, target, leading)

        source = None
        if source_lang and self.needs_source:
            source = self.find(source_lang)
        elif source_lang:
            source = find_language(source_lang, languages_of(self.directions), "The model")
        source, target = self._completed(source, target)
        if not any(source in (None, d.source) and target == d.target for d in self.directions):
            unseen = Direction(source, target) if source else f"any direction into {target}"
            if not self.placement and target not in targets_of(self.directions):
                raise NmtError(f"The model has no {unseen}, only {listed(self.directions)}.")
            reporter.warn(
                f"The model was not trained on {unseen}, so it may translate badly, or into "
                f"another language. It has {listed(self.directions)}."
            )
        return ChosenLanguages(source, target, self.leading_ids(Direction(source or "", target)))

    def any_direction(self) -> tuple[str | None, str | None]:
        """Return a direction that `choose` accepts without a warning, for an example or a check."""
        config = self.config
        if self.takes_any_direction:
            codes = self.codes or ["en", "de"]
            return config.default_source or codes[0], config.default_target or codes[-1]
        default = Direction(config.default_source or "", config.default_target or "")
        return default if default in self.directions else next(iter(self.directions), (None, None))

    def leading_ids(self, direction: Direction) -> LeadingIds:
        if self.placement == "prompt":
            (ids,) = self.vocabulary.source.encode([self.prompt(direction)])
            return LeadingIds(tuple(ids))
        return leading_ids(self.vocabulary, self.placement, *direction)

    def prompt(self, direction: Direction) -> str:
        source, target = map(english_name, direction) if self.names_languages else direction
        prompt = self.config.tokens.prompt or ""
        return prompt.replace("{source}", source).replace("{target}", target)

    def _among_all(self, source_lang: str | None, target: str | None) -> ChosenLanguages:
        source = self.find(source_lang) if source_lang and self.needs_source else source_lang
        if not target or (self.needs_source and not source):
            lacking = ["`source_lang`"] if self.needs_source and not source else []
            if not target:
                lacking.append("`target_lang`")
            choice = f" It has {listed(self.codes)}." if self.codes else ""
            raise NmtError(f"The model needs its languages. Give {' and '.join(lacking)}.{choice}")
        return ChosenLanguages(source, target, self.leading_ids(Direction(source or "", target)))

    def _completed(self, source: str | None, target: str | None) -> tuple[str | None, str]:
        """Fill in a missing source or target where the trained directions leave only one choice."""
        fitting = [d for d in self.directions if source in (None, d.source)] or self.directions
        targets = [target] if target else targets_of(fitting)
        if len(targets) > 1:
            raise NmtError(
                f"The model translates into {listed(targets)}. Choose one with `target_lang`."
            )
        fitting = [d for d in self.directions if d.target == targets[0]] or self.directions
        sources = [source] if source else sources_of(fitting)
        if len(sources) > 1 and self.needs_source:
            raise NmtError(
                f"The model translates from {listed(sources)}. Choose one with `source_lang`."
            )
        return sources[0] if len(sources) == 1 else None, targets[0]

    def _as_stated(self, given: str | None, stated: str | None, argument: str) -> str | None:
        """Check `given` against the language that the model states for a side, and return one."""
        if given and _contradicts(stated, given):
            way = "from" if argument == "source_lang" else "into"
            raise NmtError(
                f"The model translates {way} {stated}, and not {way} {given}. Check `{argument}`."
            )
        return stated if not given or (stated and spellings_of(given, [stated])) else given


def _contradicts(stated: str | None, wanted: str) -> bool:
    """Return whether `stated` rules out `wanted`. A label, a family or a list rules out nothing."""
    if not stated or language_of(stated) == _SEVERAL or not is_known_language(stated):
        return False
    return not spellings_of(wanted, [stated])
