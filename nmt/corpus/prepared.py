"""A prepared corpus is the folder `data/<name>/`, with its splits as plain text and a manifest."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nmt.config.sections.corpus import TRAINING_TEXT, VALID_PREFIX
from nmt.config.settings import DATA_SECTIONS
from nmt.config.validation import Flat
from nmt.corpus.bitext import Bitext, bitexts_of
from nmt.errors import NmtError, suggest
from nmt.progress import Reporter
from nmt.storage.files import content_hash, file_hash
from nmt.storage.outputs import is_among
from nmt.storage.records import read_record, write_record
from nmt.storage.workspace import Workspace
from nmt.text.directions import Direction, languages_of, listed, split_codes
from nmt.text.languages import find_language
from nmt.text.overlap import SentenceSet

MANIFEST = "corpus.json"
REPORT = "report.json"
READABLE_REPORT = "report.txt"
REVERSED = "-reversed"  # This suffix ends the name of a corpus's reverse direction.
MONO = "mono"  # A corpus of one language has this code for its source side, which is a copy.
ALL = "all"  # In a table of scores, this name stands for every test set.
DROPPED = "dropped.jsonl"
REPORTS = [REPORT, READABLE_REPORT, DROPPED]
REMEMBERED = "settings.json"
INCOMING = ".incoming"  # This folder holds a complete new version of the files until they move in.
# These settings are for text that is already checked, or that has no translations to check.
NO_ALIGNMENT_CHECK = {"cleaning.drop_misaligned": False, "cleaning.filter_with": None}


def column_suffix(number: int) -> str:
    """Name an extra column's files by its number, since a header may hold any character."""
    return f"column-{number + 1}"


def is_prepared(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / INCOMING).exists()


def prepared_names(workspace: Workspace) -> list[str]:
    return sorted(path.parent.name for path in workspace.data.glob(f"*/{MANIFEST}"))


def finish_moving_in(folder: Path) -> None:
    """Move a new version into place. If the process is killed, the next call finishes the move."""
    incoming = folder / INCOMING
    if incoming.exists():
        for path in incoming.iterdir():
            path.replace(folder / path.name)
        incoming.rmdir()


@dataclass(frozen=True)
class Corpus:
    folder: Path
    source_lang: str  # A multilingual corpus has lists here, such as de,fr,cs.
    target_lang: str
    splits: dict[str, int]  # This maps each split to its number of pairs, over all directions.
    treebank: bool  # If this is true, the target side holds parse trees.
    inputs: dict[str, dict[str, str]]  # Each split lists the user's files, with their hashes.
    characters: int  # The text has about this many distinct characters.
    kept_settings: Flat  # These keep the behaviour of the release that first prepared the corpus.
    reports: list[str]  # nmt wrote these report files in the folder.
    checksums: dict[str, str]  # This maps the splits' files to hashes. Formats 1 and 2 have none.
    cleaning: Flat  # These settings decided what the splits hold. Format 1's values are left out.
    directions: list[Direction]
    validation_sets: list[str]  # Training validates on these splits.
    bitexts: dict[str, dict[Direction, Bitext]]  # Each split has bitexts. Some serve both ways.
    credits: list[dict[str, str]]  # Each public corpus in it has its licence and citation here.
    columns: list[str]  # Each split has a file for each of these extra columns.

    @classmethod
    def open(cls, workspace: Workspace, name: str) -> "Corpus":
        folder = workspace.corpus_folder(name)
        finish_moving_in(folder)
        if not is_prepared(folder):
            known = prepared_names(workspace)
            raise NmtError(
                f"There is no prepared corpus {name} in {workspace.data}. "
                f"{suggest(name, known) if known else 'Make it with `nmt prepare`.'}"
            )
        return cls.at(folder)

    @classmethod
    def at(cls, folder: Path) -> "Corpus":
        if not (folder / MANIFEST).exists():
            raise NmtError(f"There is no prepared corpus at {folder}. Make it with `nmt prepare`.")
        manifest = read_record(folder / MANIFEST)
        # A corpus of one direction does not state its directions or its bitexts.
        only = Direction(manifest["source_lang"], manifest["target_lang"])
        manifest["directions"] = [Direction(*each) for each in manifest.get("directions", [only])]
        entries = manifest.get("bitexts") or {
            split: [{"languages": only, "pairs": n, "files": [f"{split}.{code}" for code in only]}]
            for split, n in manifest["splits"].items()
        }
        manifest["bitexts"] = {split: bitexts_of(folder, own) for split, own in entries.items()}
        stored = dataclasses.fields(cls)[1:]
        return cls(folder, **{field.name: manifest[field.name] for field in stored})

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_multilingual(self) -> bool:
        return len(self.directions) > 1

    @property
    def is_monolingual(self) -> bool:
        return not self.is_multilingual and self.source_lang in (MONO, self.target_lang)

    @property
    def held_out_splits(self) -> list[str]:
        return [split for split in self.splits if split != "train"]

    @property
    def test_sets(self) -> list[str]:
        return [split for split in self.splits if split not in ("train", *self.validation_sets)]

    @property
    def first_test_set(self) -> str:
        return next(iter(self.test_sets), "test")

    @property
    def source_tag(self) -> str | None:
        return self.cleaning.get("corpus.source_tag")

    def edited_files(self, *splits: str) -> list[Path]:
        """List the files of `splits`, or of all splits, that changed after `prepare` wrote them."""
        return [path for path in self.all_files(*splits) if path.exists() and self._is_edited(path)]

    def _is_edited(self, path: Path) -> bool:
        return path.name in self.checksums and file_hash(path) != self.checksums[path.name]

    def refuse_edits(self, *splits: str) -> None:
        if edited := self.edited_files(*splits):
            raise NmtError(
                f"{edited[0]} has changed since it was prepared. `nmt prepare {self.name}` makes "
                "it again. To use text that you edited, prepare it as a corpus of another name."
            )

    def require(self, split: str) -> None:
        if split not in self.splits:
            raise NmtError(
                f"The corpus {self.name} has no {split} split, only {', '.join(self.splits)}. "
                "Prepare it with `train`, `valid` or `test` to add one."
            )

    def directions_of(self, split: str) -> list[Direction]:
        """Return the split's directions. A validation or test set may lack some of the corpus's."""
        self.require(split)
        stored = self.bitexts[split]
        return [each for each in self.directions if each in stored or each.reversed in stored]

    def find_bitext(self, split: str, direction: Direction) -> Bitext | None:
        """Find a direction's pairs, also where both sides are aligned with a third language."""
        self.require(split)
        stored = self.bitexts[split]
        both_ways = {pair.reversed: each.reversed for pair, each in stored.items()} | stored
        if direction in both_ways:
            return both_ways[direction]
        for (source, pivot), first in both_ways.items():
            second = both_ways.get(Direction(pivot, direction.target))
            is_aligned = second and second.source == first.target and not second.index
            if second and is_aligned and source == direction.source != direction.target:
                return Bitext(first.source, second.target, first.pairs)
        return None

    def bitext(self, split: str, direction: Direction) -> Bitext:
        if found := self.find_bitext(split, direction):
            return found
        raise NmtError(
            f"The {split} split of {self.name} has no {direction} pairs, only "
            f"{listed(self.directions_of(split))}."
        )

    def directions_with(
        self, split: str, source_lang: str | None, target_lang: str | None
    ) -> list[Direction]:
        """Return the split's directions with these languages, in any spelling. None matches all."""
        codes, owner = languages_of(self.directions), f"The corpus {self.name}"
        source, target = (
            find_language(c, codes, owner) if c else None for c in (source_lang, target_lang)
        )
        if source and target:
            return [d for d in [Direction(source, target)] if self.find_bitext(split, d)]
        known = self.directions_of(split)
        return [d for d in known if source in (None, d.source) and target in (None, d.target)]

    def choose_direction(
        self, split: str, source_lang: str | None = None, target_lang: str | None = None
    ) -> Direction:
        """Return the direction for these languages. A corpus of one direction ignores them."""
        if not self.is_multilingual:
            return self.directions[0]
        if len(fitting := self.directions_with(split, source_lang, target_lang)) != 1:
            raise NmtError(
                f"The {split} split of {self.name} has {listed(self.directions_of(split))}. "
                "Choose one of those with `source_lang` and `target_lang`."
            )
        return fitting[0]

    def require_languages(
        self, direction: Direction, source_lang: str | None, target_lang: str | None
    ) -> None:
        """Refuse a language that is given, and is no spelling of the one in `direction`."""
        for given, own in zip((source_lang, target_lang), direction, strict=True):
            find_language(given or own, [own], f"The corpus {self.name}")

    def files(
        self, split: str, source_lang: str | None = None, target_lang: str | None = None
    ) -> tuple[Path, Path]:
        """Return a split's source and target files. A multilingual corpus needs the direction."""
        bitext = self.bitext(split, self.choose_direction(split, source_lang, target_lang))
        if bitext.index:
            raise NmtError(
                f"The training text of {self.name} is stored by language, and not line for line. "
                "Choose another `split`, or name a file."
            )
        return bitext.source, bitext.target

    def drawn_sentences(self, tags: Sequence[str]) -> SentenceSet:
        """Read both sides of the sets that nmt held out, as far as their files are intact."""
        drawn = [split for split in self.held_out_splits if split not in self.inputs]
        paths = [p for p in self.text_files(*drawn) if p.exists() and not self._is_edited(p)]
        return SentenceSet.in_files(paths, [*tags, *filter(None, [self.source_tag])])

    def files_in(self, split: str, language: str) -> list[Path]:
        """List the files that hold a split's text in one language."""
        found = [
            path
            for pair, each in self.bitexts[split].items()
            for code, path in zip(pair, (each.source, each.target), strict=True)
            if code == language
        ]
        return list(dict.fromkeys(found))

    def text_files(self, *splits: str) -> list[Path]:
        """List the files of sentences in `splits`, without a multilingual corpus's indices."""
        bitexts = (each for split in splits for each in self.bitexts[split].values())
        return list(dict.fromkeys(path for each in bitexts for path in (each.source, each.target)))

    def all_files(self, *splits: str) -> list[Path]:
        """List the files of `splits`, or of all splits if none is given."""
        for split in splits:
            self.require(split)
        bitexts = (each for s in splits or self.splits for each in self.bitexts[s].values())
        cells = [self.column_file(s, name) for s in splits or self.splits for name in self.columns]
        return [*dict.fromkeys(path for each in bitexts for path in each.paths), *cells]

    def column_file(self, split: str, name: str) -> Path:
        if name not in self.columns:
            raise NmtError(
                f"The corpus {self.name} has no column {name}. Prepare it with "
                f"`corpus.extra_columns={name}`."
            )
        return self.folder / f"{split}.{column_suffix(self.columns.index(name))}"

    def fingerprint(self, *splits: str) -> str:
        """Return a hash that changes when the text of one of `splits` does."""
        present = [split for split in splits if split in self.splits]
        hashes = [file_hash(path) for split in present for path in self.all_files(split)]
        hashes += self.columns
        # Hash directions and split names too, since equal text can serve different ones.
        if self.is_multilingual or set(present) - {"train", "valid"}:
            return content_hash(self.directions, present, *hashes)
        return content_hash(*hashes)

    def changed_inputs(self, *splits: str) -> list[str]:
        """List the user's files for `splits` that still exist but changed after `prepare`."""
        return [
            path
            for split in splits
            for path, known in self.inputs.get(split, {}).items()
            if Path(path).is_file() and file_hash(Path(path)) != known
        ]

    def check(self, split: str, reporter: Reporter) -> None:
        """Refuse a split that was edited, and warn if the files that it came from have changed."""
        self.refuse_edits(split)
        if changed := self.changed_inputs(split):
            reporter.warn(
                f"{changed[0]} has changed since {self.name} was prepared, and the old text is "
                f"used. `nmt prepare {self.name}` brings it up to date."
            )

    def described_backwards(self) -> dict[str, Any]:
        """Return the settings for a corpus of these same splits, with the languages swapped."""
        self.require("train")
        if self.treebank:
            raise NmtError(f"{self.name} is a treebank, which has no reverse direction.")
        if self.is_multilingual:
            raise NmtError(
                f"{self.name} has several directions. In place of `reverse`, prepare it with "
                "`both_ways`, or with `source_lang` and `target_lang` swapped."
            )
        prefixes = {split: str(self.folder.absolute() / split) for split in self.splits}
        named = [split for split in self.validation_sets if split != "valid"]
        return {
            "corpus.name": self.name + REVERSED,
            "corpus.source_lang": self.target_lang,
            "corpus.target_lang": self.source_lang,
            "corpus.train": [prefixes.pop("train")],
            "corpus.valid": prefixes.pop("valid", None),
            "corpus.valids": {s.removeprefix(VALID_PREFIX): prefixes.pop(s) for s in named},
            "corpus.test": prefixes.pop("test", None),
            "corpus.tests": prefixes,
            **NO_ALIGNMENT_CHECK,
            "holdout.valid": 0,
            "holdout.test": 0,
        }

    def original_files(self) -> list[Path]:
        return [Path(path) for files in self.inputs.values() for path in files]

    def is_made_from(self, path: Path) -> bool:
        """Return whether `path` is an input. A moved one is known by its name and contents."""
        originals = (each for files in self.inputs.values() for each in files.items())
        namesakes = {digest for file, digest in originals if Path(file).name == path.name}
        if is_among(path, self.original_files()):
            return True
        return bool(namesakes) and file_hash(path) in namesakes

    def mismatch(self, place: Path, source_lang: str | None, target_lang: str | None) -> str | None:
        """Return a message if the thing at `place` is known to be for other languages, or None."""
        sources, targets = split_codes(source_lang), split_codes(target_lang)
        if not sources or any(d.source in sources and d.target in targets for d in self.directions):
            return None
        theirs = listed(Direction(s, t) for s in sources for t in targets if s != t)
        return f"{place} is {theirs}, but the corpus {self.name} is {listed(self.directions)}."


class CorpusMemory:
    """This class remembers a corpus's given files, cleaning, subwords and preset folders."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        folder = workspace.corpus_folder(name)
        self.path = folder / REMEMBERED
        self.corpus = Corpus.open(workspace, name) if is_prepared(folder) else None
        record = read_record(self.path) if self.path.exists() else None
        self.config_dirs = list(map(Path, record["config_dirs"])) if record else []
        self.settings: Flat = self.corpus.kept_settings if self.corpus else {}
        if record:
            self.settings = self.settings | record["settings"]

    def with_folders(self, given: Sequence[Path]) -> list[Path]:
        return list(dict.fromkeys([*(folder.resolve() for folder in given), *self.config_dirs]))

    def still_valid(self, given: Flat) -> Flat:
        """Return the settings that still apply. New training files discard the old test sets."""
        if not names_files(given):
            return self.settings
        lasting = ["corpus.source_lang", "corpus.target_lang", "corpus.both_ways"]
        if given.get("corpus.treebank") or given.get("corpus.join"):
            lasting = []
        return {
            k: v for k, v in self.settings.items() if k in lasting or not k.startswith("corpus.")
        }

    def store(self, given: Flat, folders: Sequence[Path]) -> None:
        added = {key: value for key, value in given.items() if key.startswith(DATA_SECTIONS)}
        settings, config_dirs = self.still_valid(given) | added, self.with_folders(folders)
        if (settings, config_dirs) != (self.settings, self.config_dirs):
            record = {"settings": settings, "config_dirs": list(map(str, config_dirs))}
            write_record(self.path, record)


def names_files(given: Flat) -> bool:
    return any(f"corpus.{key}" in given for key in TRAINING_TEXT)
