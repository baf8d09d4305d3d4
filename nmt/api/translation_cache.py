"""Keep the translations of test sets, so that scoring need not make them again."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nmt import __version__
from nmt.api.call import Call
from nmt.api.splits import Split
from nmt.errors import NmtError
from nmt.inference.reranking import hashes_of_models, hashes_of_plugins
from nmt.model.folder import CONFIG, WEIGHTS, ModelFolder
from nmt.progress import Reporter
from nmt.runs.run import Run
from nmt.storage.files import content_hash, file_hash, write_file
from nmt.storage.records import read_disposable, write_record
from nmt.text.lines import Text, encode_lines

_FOLDER, _INDEX = "translations", "index.json"


def last_translated_split(run: Run) -> str | None:
    names = _read_index(run.folder / _FOLDER)
    return next((name.partition(".")[0] for name in reversed(names)), None)


def _read_index(folder: Path) -> dict[str, Any]:
    """Return how each translation in `folder` was made, by its name. The newest comes last."""
    return read_disposable(folder / _INDEX).get("splits", {})


@dataclass(frozen=True)
class CachedTranslation:
    """A model's translation of a split lies in `folder`, whose index says how it was made."""

    folder: Path
    model: ModelFolder
    split: Split
    search: Mapping[str, Any]  # A first translation gets these settings.

    @classmethod
    def in_run(cls, run: Run, model: ModelFolder, split: Split) -> Self:
        """A run keeps its latest translation of each split of its own corpus."""
        return cls(run.folder / _FOLDER, model, split, {})

    @classmethod
    def by_content(
        cls, call: Call, model: ModelFolder, split: Split, search: Mapping[str, Any]
    ) -> Self:
        """The workspace keeps any other translation under a hash of all that decides it."""
        files = model.path / WEIGHTS, model.path / CONFIG, *filter(None, [model.shortlist])
        deciding = [*map(file_hash, files), split.hashes[0], split.direction, search, __version__]
        deciding += map(file_hash, split.factors(model))
        return cls(call.workspace.translations / content_hash(*deciding), model, split, search)

    @property
    def name(self) -> str:
        split = self.split
        return f"{split.name}.{split.direction}" if split.corpus.is_multilingual else split.name

    @property
    def path(self) -> Path:
        return self.folder / f"{self.name}.{self.split.direction.target}"

    @property
    def entry(self) -> dict[str, Any]:
        return _read_index(self.folder).get(self.name, {})

    def made_from(self, search: Mapping[str, Any]) -> dict[str, Any]:
        own = {"weights": file_hash(self.model.path / WEIGHTS), "text": self.split.hashes[0]}
        search = {**vars(self.model.config.search), **search}
        more = {
            "rerankers": list(filter(None, hashes_of_models(search["rerank"]))),
            "plugins": hashes_of_plugins(search),
            "factors": list(map(file_hash, self.split.factors(self.model))),
        }
        return own | {key: hashes for key, hashes in more.items() if hashes}

    def is_current(self) -> bool:
        """Return whether the file is as nmt wrote it, for the present model and text."""
        is_there = self.entry and self.path.exists()
        if not is_there or self._is_edited():
            return False
        then, now = dict(self.entry["made_from"]), self.made_from(self.entry.get("search", {}))
        # Scoring needs no plug-in of the search, so only those that are loaded are compared.
        had, has = then.pop("plugins", {}), now.pop("plugins", {})
        return then == now and all(had.get(name, code) == code for name, code in has.items())

    def store(self, lines: list[str], entry: dict[str, Any], reporter: Reporter) -> Path | None:
        """Keep the translation and return its path, unless the workspace cannot be written."""
        try:
            write_file(self.path, encode_lines(lines))
            others = {k: v for k, v in _read_index(self.folder).items() if k != self.name}
            entry = {"model": self.model.path.name, **entry, "output": file_hash(self.path)}
            write_record(self.folder / _INDEX, {"splits": others | {self.name: entry}})
        except OSError as error:
            reporter.warn(f"No copy is kept for scoring: {error.filename}: {error.strerror}.")
            return None
        return self.path

    def read(self, call: Call, device: str | None = None) -> Text:
        """Return the translation. One that is missing or stale is made first, as it was before."""
        entry, index, reporter = self.entry, self.folder / _INDEX, call.reporter
        if index.exists() and not _read_index(self.folder):
            reporter.warn(f"{index} is damaged, so the model's own search settings are used.")
        search, extras = entry.get("search", self.search), entry.get("with", [])
        if self.is_current():
            how = [*(f"search.{key}={value}" for key, value in search.items()), *extras]
            if how and not self.search:
                reporter.note(f"{self.path} was made with {', '.join(how)}.")
            return Text.read(self.path)
        if entry and self.path.exists():
            if self._is_edited():
                raise NmtError(
                    f"{self.path} has changed since nmt wrote it. Score it as it is with "
                    "`hypotheses`, or delete it to have it made again."
                )
            changed = f"The model, a plug-in or the text changed since {self.path} was made"
            if extras:
                raise NmtError(f"{changed}, with {' and '.join(extras)}. Run `nmt generate` again.")
            reporter.note(f"{changed}.")

        from nmt.api.translating import refresh  # A late import lets scoring go without torch.

        generated = refresh(call, self, search, entry.get("precision"), device)
        return Text(str(generated.kept or "the translations"), generated.translations or [])

    def _is_edited(self) -> bool:
        return self.entry.get("output") not in (None, file_hash(self.path))
