"""Choose the model's languages, glossary and memories for each file that `translate` reads."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import nmt
from nmt.api.call import Call
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import warn_of_idle_search
from nmt.config.validation import section
from nmt.documents.memory import Memory
from nmt.documents.memory_files import MemoryFiles
from nmt.documents.translator_adapter import TranslatorModel, check_usable
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary, Terms
from nmt.inference.options import Options, changed_search
from nmt.inference.reranking import hashes_of_models, hashes_of_plugins
from nmt.inference.translator import Translator
from nmt.model.folder import CONFIG, WEIGHTS, ModelFolder
from nmt.model.languages import ChosenLanguages, ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.storage.files import content_hash, file_hash
from nmt.text.directions import Languages, listed, sources_of
from nmt.text.languages import as_code, spellings_of


class DocumentModels:
    """Files in the same languages get the same model. The weights are loaded once, when needed."""

    def __init__(
        self,
        call: Call,
        models: Sequence[ModelFolder],
        load: Callable[[], Translator],
        given: Languages,
        glossary: Terms | None,
        memory: Sequence[Path],
        encoding: str | None,
    ) -> None:
        self._call, self._models, self._load = call, models, functools.cache(load)
        self._given, self._glossary, self._memory, self._encoding = (
            given,
            glossary,
            memory,
            encoding,
        )
        self._changes = section(call.given, "search")
        check_usable(models[0].languages, list(self._changes))
        self._by_stated: dict[Languages, TranslatorModel] = {}
        self._by_languages: dict[Languages, TranslatorModel] = {}
        self.glossaries: list[Glossary] = []
        self.memories_for = functools.cache(self._read_memories)

    @property
    def source_languages(self) -> list[str]:
        """Return the codes of the languages that the files may be in, or [] if any will do."""
        trained, (given, _) = self._models[0].languages, self._given
        if given:
            return [as_code(given)]
        return sources_of(trained.directions) or list(filter(None, [trained.config.source_lang]))

    def for_file(self, file: Path, stated: Languages) -> TranslatorModel:
        if stated not in self._by_stated:
            trained, reporter = self._models[0].languages, self._call.reporter
            languages = _choose_languages(trained, self._given, stated, file, reporter)
            source, target = map(_with_region, [trained] * 2, languages.locales, self._given)
            languages = languages._replace(locales=(source, target))
            if (key := (languages.source, languages.target)) not in self._by_languages:
                self._by_languages[key] = self._model_for(languages)
            self._by_stated[stated] = self._by_languages[key]
        return self._by_stated[stated]

    def fingerprint(self, *rest: object) -> str:
        """Hash all that decides the model's translation of a sentence."""
        files = [model.path / name for model in self._models for name in (CONFIG, WEIGHTS)]
        if (terms := self._glossary) is not None and not isinstance(terms, Mapping):
            files, terms = [*files, Path(terms)], None
        hashes = [file_hash(each) for each in files if each.is_file()]
        search = changed_search(self._models[0].config.search, self._changes)
        helpers = hashes_of_models(search.rerank), hashes_of_plugins(vars(search))
        return content_hash(
            nmt.__version__, hashes, helpers, repr((terms, self._given, self._changes, rest))
        )

    def _model_for(self, languages: ChosenLanguages) -> TranslatorModel:
        call, terms = self._call, None
        if self._glossary is not None:
            terms = Glossary.of(self._glossary, languages, call.reporter, self._encoding)
            self.glossaries.append(terms)
        options = Options.checked(self._models[0].config.search, self._changes, languages, terms)
        warn_of_idle_search(call, options)
        ensure_shortlist(call, self._models, options)

        @functools.cache
        def load() -> Translator:
            into = f" into {languages.target}" if languages.target else ""
            call.reporter.note(f"Translating{into} with {' and '.join(map(str, self._models))}.")
            return self._load()

        return TranslatorModel(load, options, call.reporter)

    def _read_memories(self, languages: Languages) -> list[Memory]:
        return MemoryFiles(self._memory, languages, self._encoding).opened(self._call.reporter)


def _with_region(trained: ModelLanguages, locale: str | None, given: str | None) -> str | None:
    """Return the user's de-CH where the model has only de, since files and memories name it."""
    own = given and trained.locale_of(given)
    return own if own and locale and own.startswith(f"{locale}-") else locale


def _choose_languages(
    trained: ModelLanguages,
    given: Languages,
    stated: Languages,
    file: Path,
    reporter: Reporter,
) -> ChosenLanguages:
    """Prefer the user's languages to those that the file states, and those to the model's."""
    source, target = (ours or theirs for ours, theirs in zip(given, stated, strict=True))
    try:
        # Only the user may ask for a source language that the model was not trained on.
        known = sources_of(trained.directions)
        if source and not given[0] and known and not spellings_of(source, known):
            raise NmtError(f"The model translates from {listed(known)}.")
        return trained.choose(source, target, reporter)
    except NmtError as error:
        if not _is_caused_by_the_file(error, trained, given):
            raise
        says = f"translates into {target}" if given[0] or not source else f"is in {source}"
        names = ["`source_lang`"] * (source != given[0]) + ["`target_lang`"] * (target != given[1])
        if len(names) > 1:
            says = f"translates from {source} into {target}"
        reason = re.sub(r" Check `\w+`\.$", "", str(error))
        raise NmtError(
            f"{file} says that it {says}. {reason} Choose a model that fits, or if the file is "
            f"wrong, overrule it with {' and '.join(names)}."
        ) from None


def _is_caused_by_the_file(error: NmtError, trained: ModelLanguages, given: Languages) -> bool:
    """Return false if the user's own languages, without the file's, get the same error."""
    try:
        trained.choose(*given, Silent())
    except NmtError as own:
        return str(own) != str(error)
    return True
