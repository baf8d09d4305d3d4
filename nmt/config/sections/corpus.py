"""These settings say where a corpus comes from, and how it is cleaned and split."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from nmt.config.validation import PartSettings, setting
from nmt.errors import NmtError
from nmt.text.directions import Direction, languages_of, split_codes, with_reverses
from nmt.text.lines import check_encoding

VALID_PREFIX = "valid-"  # The validation set NAME is the split valid-NAME.
# Each of these settings can name a corpus's training text.
TRAINING_TEXT = ("train", "train_source", "source_documents", "opus", "wsj", "fairseq", "join")

_NAME = re.compile(r"\w[\w-]*")  # A language's or a split's name becomes part of a file's name.


@dataclass(frozen=True)
class Download:
    """A download is a file that is fetched from the internet."""

    # This is SHA-256, or else MD5 or Git's blob id, where only that was published. Without any,
    # the file must be a zip or gzip archive, whose own checksums show whether it is whole.
    checksum: str
    urls: list[str]  # These folders hold the file, and are tried in order.
    bytes: int = 0  # This is the file's exact size, or 0 if that is unknown.
    in_place_of: str | None = None  # The file is that archive, packed in another way.
    # A mirror may hold these places of the archive unpacked, under their own or the shorter names.
    unpacked: dict[str, str] = field(default_factory=dict)
    pair: list[str] = field(default_factory=list)  # The file is OPUS's zip for these two languages.


@dataclass(frozen=True)
class CorpusConfig:
    name: str | None = setting(None, "The corpus; by default the last one used.")
    source_lang: str | None = setting(
        None, "The language to translate from, such as en, or a list such as en,de."
    )
    target_lang: str | None = setting(
        None, "The language to translate into, such as de, or a list such as de,fr,cs."
    )
    both_ways: bool = setting(False, "Add the reverse of each direction.")
    join: list[str] = setting([], "Prepared corpora to join, in place of files.")
    train: list[str] = setting([], "Training pairs: a file, a folder, or X for X.en and X.de.")
    opus: list[str] = setting([], "Corpora of OPUS to fetch and train on, by name.")
    dictionary: list[str] = setting([], "A table of words and their senses, for training only.")
    valid: str | None = setting(None, "The validation set: a file, folder or prefix, or flores200.")
    valids: dict[str, str] = setting({}, "More validation sets, by name.")
    test: str | None = setting(None, "The test set: a file, folder or prefix, or flores200.")
    tests: dict[str, str] = setting({}, "More test sets, by name.")
    train_source: list[str] = setting([], "Source sides of aligned training files.")
    train_target: list[str] = setting([], "Target sides of aligned training files.")
    source_documents: list[str] = setting(
        [], "Files or folders of documents, to align and train on."
    )
    target_documents: list[str] = setting([], "The translations of `corpus.source_documents`.")
    valid_source: list[str] = setting([], "Source sides of aligned validation files.")
    valid_target: list[str] = setting([], "Target sides of aligned validation files.")
    test_source: list[str] = setting([], "Source sides of aligned test files.")
    test_target: list[str] = setting([], "Target sides of aligned test files.")
    encoding: str | None = setting(
        None, "The encoding of files that are not Unicode, such as cp1252."
    )
    extra_columns: list[str] = setting(
        [], "More columns of the tables to keep, by header: for weights, factors or plug-ins."
    )
    separator: str | None = setting(None, "What separates a table's cells, such as ; or tab.")
    sheet: str | None = setting(None, "The sheet to read in a workbook.")
    source_column: str | None = setting(None, "The source's header, JSON key or column number.")
    target_column: str | None = setting(None, "The target's header, JSON key or column number.")
    source_tag: str | None = setting(None, "A tag to put before every source, such as `<bt>`.")
    treebank: bool = setting(False, "The files or folders hold Penn-bracket trees.")
    wsj: str | None = setting(None, "A Penn Treebank folder, to split by the standard sections.")
    fairseq: str | None = setting(None, "A fairseq data-bin, whose token files become text.")
    moses: bool = setting(False, "Undo the Moses tokenisation of a data-bin's text.")
    iwslt14: bool = setting(False, "`train` is IWSLT14's folder, to prepare as fairseq does.")
    downloads: dict[str, Download] = setting({}, "Files to fetch, each with `checksum` and `urls`.")
    text_gb: float = setting(0.0, "Size of the downloads' text, for the disk check.", ge=0)
    description: str = setting("", "What the corpus is and whom to credit.")

    def __post_init__(self) -> None:
        for codes in map(split_codes, (self.source_lang, self.target_lang)):
            for code in codes:
                if not _NAME.fullmatch(code):
                    raise NmtError(f"{code!r} is no language code. Use one like en or pt-BR.")
                if [each.lower() for each in codes].count(code.lower()) > 1:
                    raise NmtError(f"{code!r} is twice in {','.join(codes)}. Give it once.")
        if self.source_lang and self.target_lang and not self.directions:
            raise NmtError(
                f"Source and target are both {self.source_lang!r}. The codes name the files, so "
                "they must differ. For one language, use codes such as src and tgt."
            )
        if len(self.directions) == 1 and "," in f"{self.source_lang}{self.target_lang}":
            raise NmtError(
                f"These lists of languages leave only {self.directions[0]}. Give one code each as "
                "`source_lang` and `target_lang`."
            )
        for name in self.valids:
            if not _NAME.fullmatch(name):
                raise NmtError(f"{name!r} cannot name a validation set. Use a name like news-2024.")
        taken = {"train", "valid", "test", *(split.lower() for split in self.validation_sets)}
        for name in self.tests:
            if name.lower() in taken or not _NAME.fullmatch(name):
                raise NmtError(f"{name!r} cannot name a test set. Use a name like news-2024.")
        added = [key for key in ("opus", "source_documents", "dictionary") if getattr(self, key)]
        whole = [key for key in ("join", "treebank", "fairseq", "iwslt14") if getattr(self, key)]
        if added and whole:
            raise NmtError(
                f"`corpus.{added[0]}` cannot go with `corpus.{whole[0]}`. Prepare it as part of "
                "another corpus."
            )
        if len(set(self.extra_columns)) < len(self.extra_columns):
            raise NmtError("`corpus.extra_columns` has a name twice. Give each once.")
        if self.is_multilingual:
            self._refuse_what_needs_one_pair()
        if self.source_tag and self.source_tag.split() != [self.source_tag]:
            raise NmtError(
                f"{self.source_tag!r} cannot be a tag. Use one like <bt>, without spaces."
            )
        if self.encoding:
            check_encoding(self.encoding)

    def _refuse_what_needs_one_pair(self) -> None:
        keys = ["source_tag", "treebank", "wsj", "fairseq", "iwslt14", "extra_columns"]
        keys += [f"{s}_{side}" for s in ("train", "valid", "test") for side in ("source", "target")]
        if key := next((key for key in keys if getattr(self, key)), None):
            raise NmtError(
                f"`corpus.{key}` is for a corpus of one direction. Prepare each direction by "
                "itself, and then `join` them."
            )
        if self.join and any(self.places.values()):
            raise NmtError("`corpus.join` takes every split from its corpora. Give no other files.")
        for side, columns in zip(("source", "target"), self.columns, strict=True):
            languages = getattr(self, f"{side}_lang")
            if columns and len(split_codes(columns)) != len(split_codes(languages)):
                raise NmtError(
                    f"`corpus.{side}_column` needs one column for each of {languages}, with "
                    "commas between them."
                )

    @property
    def languages(self) -> tuple[str, str]:
        assert self.source_lang and self.target_lang
        return self.source_lang, self.target_lang

    @property
    def directions(self) -> list[Direction]:
        """Pair each source language with each other target language. A join finds its own."""
        sources = {code.lower(): code for code in split_codes(self.source_lang)}
        targets = [sources.get(code.lower(), code) for code in split_codes(self.target_lang)]
        forwards = [Direction(s, t) for s in sources.values() for t in targets if s != t]
        return with_reverses(forwards) if self.both_ways else forwards

    @property
    def pairs(self) -> list[Direction]:
        """List the directions without their reverses, since both are read from the same text."""
        directions = self.directions
        return [each for n, each in enumerate(directions) if each.reversed not in directions[:n]]

    @property
    def is_multilingual(self) -> bool:
        return bool(self.join) or len(self.directions) > 1

    def of_pair(self, pair: Direction) -> "PairOfCorpus":
        columns: dict[str, str] = {}
        for codes, names in zip((self.source_lang, self.target_lang), self.columns, strict=True):
            columns |= zip(split_codes(codes), split_codes(names), strict=False)
        narrowed = replace(
            self,
            source_lang=pair.source,
            target_lang=pair.target,
            source_column=columns.get(pair.source),
            target_column=columns.get(pair.target),
            both_ways=False,
            join=[],
        )
        return PairOfCorpus(**vars(narrowed), of_whole=tuple(languages_of(self.directions)))

    @property
    def all_languages(self) -> tuple[str, ...]:
        """List the languages that a reader must keep apart, such as fr and fr-CA."""
        return self.languages

    @property
    def validation_sets(self) -> list[str]:
        """List the names that the validation sets' splits have, or would have."""
        return ["valid", *(VALID_PREFIX + name for name in self.valids)]

    @property
    def columns(self) -> tuple[str | None, str | None]:
        return self.source_column, self.target_column

    @property
    def names_files(self) -> bool:
        return any(getattr(self, key) for key in TRAINING_TEXT)

    @property
    def opus_names(self) -> list[str]:
        return [name.strip() for names in self.opus for name in names.split(",") if name.strip()]

    @property
    def opus_request(self) -> list[str]:
        """Describe what is wanted of OPUS. While this stays the same, OPUS is not asked again."""
        return [f"{name.casefold()} {pair}" for name in self.opus_names for pair in self.pairs]

    @property
    def document_pairs(self) -> list[tuple[str, str]]:
        if len(self.source_documents) != len(self.target_documents):
            raise NmtError("Give one `corpus.target_documents` for each `corpus.source_documents`.")
        return list(zip(self.source_documents, self.target_documents, strict=True))

    def is_dictionary(self, path: Path) -> bool:
        return path in map(Path, self.dictionary)

    @property
    def places(self) -> dict[str, list[str]]:
        """Return the files, folders and prefixes of each split."""
        valids = {VALID_PREFIX + name: place for name, place in self.valids.items()}
        single = {"valid": self.valid, **valids, "test": self.test, **self.tests}
        return {"train": self.train} | {name: [p] if p else [] for name, p in single.items()}

    def file_pairs(self, split: str) -> list[tuple[str, str]]:
        """Return the split's aligned files that were named one by one."""
        sources, targets = (getattr(self, f"{split}_{side}", []) for side in ("source", "target"))
        if len(sources) != len(targets):
            raise NmtError(f"Give one `corpus.{split}_target` for each `corpus.{split}_source`.")
        return list(zip(sources, targets, strict=True))


@dataclass(frozen=True)
class PairOfCorpus(CorpusConfig):
    """This class describes a multilingual corpus, narrowed to two of its languages."""

    of_whole: tuple[str, ...] = ()

    @property
    def all_languages(self) -> tuple[str, ...]:
        return self.of_whole


@dataclass(frozen=True)
class CleaningConfig:
    max_words: int | None = setting(250, "Drop training pairs with a longer side.", ge=1)
    max_ratio: float | None = setting(
        5.0, "Drop training pairs where one side is over this many times the other.", ge=1
    )
    lengths: Literal["words_and_characters", "words"] = setting(
        "words_and_characters", "What must exceed `cleaning.max_ratio` for a pair to be dropped."
    )
    drop_empty: bool = setting(True, "Drop training pairs with a blank side.")
    drop_duplicates: bool = setting(True, "Keep only the first of equal training pairs.")
    drop_copies: bool | None = setting(
        None, "Drop pairs whose target is their source; null does so for two distinct languages."
    )
    drop_overlap: bool = setting(True, "Drop pairs with a sentence of a validation or test set.")
    drop_misaligned: bool = setting(
        True, "Drop pairs whose sides do not belong together, by a lexicon learned from the corpus."
    )
    filter_with: str | None = setting(
        None, "A sentence encoder or a translation model that helps to find misaligned pairs."
    )
    drop_wrong_language: bool = setting(False, "Drop pairs that py3langid puts in other languages.")
    control_characters: Literal["remove", "drop", "keep"] = setting(
        "remove", "In training pairs: remove the characters, drop the pair, or leave both."
    )
    normalise_punctuation: bool = setting(False, "Apply Moses's rules to the training pairs.")
    compose_accents: bool = setting(True, "Bring every split into Unicode's composed form, NFC.")
    filters: list[str] = setting(
        [], "Plug-ins that each training pair must pass, in this order.", part="filter"
    )
    parts: PartSettings = setting({}, "A filter's own settings, as `cleaning.parts.NAME.KEY`.")


@dataclass(frozen=True)
class HoldoutConfig:
    valid: int | None = setting(
        None,
        "Pairs held out where no validation set is given; null is 5%, up to 2,000.",
        ge=0,
    )
    test: int | None = setting(
        None, "Pairs held out where no test set is given; null is 5%, up to 2,000.", ge=0
    )
    seed: int = setting(1, "The seed that chooses the held-out pairs.", ge=0)
