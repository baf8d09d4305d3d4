"""`prepare`, `bpe` and `binarize`: from files of text to token files."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from nmt.api.call import Call, Overrides
from nmt.config.settings import DATA_SECTIONS
from nmt.corpus import prepare as preparing
from nmt.corpus.multilingual_inputs import join_pairs
from nmt.corpus.prepared import REVERSED, Corpus, CorpusMemory, is_prepared, names_files
from nmt.data.binarize import ensure_tokens
from nmt.data.bpe import ensure_vocabulary, vocabulary_folder
from nmt.errors import NmtError
from nmt.formats.detect import join_aligned
from nmt.formats.fairseq import find_languages
from nmt.progress import Reporter
from nmt.storage.files import Location, Paths, as_paths
from nmt.text.directions import with_commas
from nmt.tokenizers.base import Vocabulary

_SPLITS = ("train", "valid", "test")
_PATH_KEYS = (
    *("corpus.wsj", "corpus.fairseq", "corpus.valids", "corpus.tests"),
    *(f"corpus.{split}{side}" for split in _SPLITS for side in ("", "_source", "_target")),
)


def prepare(
    name: str | None = None,
    *,
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
    both_ways: bool | None = None,
    join: Paths | None = None,
    train: Paths | None = None,
    valid: Paths | Mapping[str, Location] = (),
    test: Paths | Mapping[str, Location] = (),
    source_column: str | int | Sequence[str | int] | None = None,
    target_column: str | int | Sequence[str | int] | None = None,
    encoding: str | None = None,
    treebank: bool | None = None,
    wsj: Location | None = None,
    reverse: bool = False,
    mirror: Location | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Corpus:
    """Download or read a corpus, clean it, and store it in data/NAME with a report.

    `train`, `valid` and `test` are files, folders or prefixes, and the last two may map names to
    them. A validation or test set that is not given is held out from the training pairs. With
    several languages on a side, with `both_ways`, or with corpora to `join`, it is multilingual.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("corpus", name=name, both_ways=both_ways, join=join)
    call.also_given("corpus", source_lang=with_commas(source_lang))
    call.also_given("corpus", target_lang=with_commas(target_lang))
    call.also_given("corpus", train=train, encoding=encoding, treebank=treebank, wsj=wsj)
    call.also_given("corpus", source_column=with_commas(source_column))
    call.also_given("corpus", target_column=with_commas(target_column))
    call.uses(*DATA_SECTIONS)
    if call.given.get("corpus.wsj"):
        call.given["corpus.treebank"] = True
    if names_files(call.given) and "corpus.name" not in call.given:
        raise NmtError("Give the corpus a name, as the first argument.")
    if data_bin := call.given.get("corpus.fairseq"):
        keys = ("corpus.source_lang", "corpus.target_lang")
        languages = find_languages(Path(data_bin), *map(call.given.get, keys))
        call.given |= dict(zip(keys, languages, strict=True))
    if call.given.get("corpus.join"):
        prepare_members(call, mirror)
    call.choose_corpus()
    _add_held_out_sets(call, valid, test)
    # Paths are remembered, and later calls may come from another folder.
    call.given |= {key: _absolute(call.given[key]) for key in _PATH_KEYS if call.given.get(key)}
    call.preview(call.new_settings)
    settings = call.new_settings()
    config = settings.config
    call.warn_of_idle(settings)
    if mirror and not config.corpus.downloads and mirror != os.environ.get("NMT_MIRROR"):
        call.reporter.warn("`mirror` has no effect, since the corpus has nothing to download.")
    if reverse:
        return reverse_corpus(call, mirror)
    corpus = preparing.prepare(call.workspace, config, mirror_of(mirror), call.reporter)
    call.remember_corpus()
    return corpus


def bpe(
    corpus: str | None = None,
    *,
    vocab_size: int | None = None,
    algorithm: Literal["bpe", "unigram"] | None = None,
    mirror: Location | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Path:
    """Learn one subword vocabulary for all languages, and return its folder."""
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("subwords", vocab_size=vocab_size, algorithm=algorithm)
    return vocabulary_folder(*_up_to_subwords(call, corpus, mirror))


def binarize(
    corpus: str | None = None,
    *,
    mirror: Location | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Path:
    """Turn the training and validation text into token files, and return their folder."""
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    return ensure_tokens(*_up_to_subwords(call, corpus, mirror), call.reporter).folder


def mirror_of(mirror: Location | None) -> str | None:
    return os.fspath(mirror) if mirror else os.environ.get("NMT_MIRROR")


def ensure_prepared(call: Call, mirror: Location | None) -> Corpus:
    config = call.new_settings().config
    return preparing.ensure_prepared(call.workspace, config, mirror_of(mirror), call.reporter)


def forward_name(call: Call) -> str:
    """The chosen corpus may be a reverse that was used last, which must not be turned again."""
    name: str = call.given["corpus.name"]
    forward = name.removesuffix(REVERSED)
    return forward if forward and is_prepared(call.workspace.corpus_folder(forward)) else name


def ensure_named_prepared(call: Call, name: str, mirror: Location | None) -> None:
    """Bring a corpus up to date that is joined or mixed into another, with its own settings."""
    own = call.for_corpus(name)
    own.choose_corpus()
    ensure_prepared(own, mirror)


def reverse_corpus(call: Call, mirror: Location | None) -> Corpus:
    """Go on with the chosen corpus's reverse direction, which is a corpus of its own."""
    call.given["corpus.name"] = forward_name(call)
    corpus = ensure_prepared(call, mirror)
    call.remember_corpus()
    remembered = CorpusMemory(call.workspace, corpus.name).settings
    if remembered.get("corpus.source_tag"):
        raise NmtError(f"Reversing {corpus.name} would put its source tag into the translations.")
    # It inherits what was given for the cleaning and the subwords.
    inherited = {k: v for k, v in remembered.items() if not k.startswith(("corpus.", "presets."))}
    given = {key: value for key, value in call.given.items() if not key.startswith("corpus.")}
    call.given = given | inherited | corpus.described_backwards()
    call.reporter.note(f"Using the corpus {call.given['corpus.name']}.")
    backwards = ensure_prepared(call, mirror)
    call.remember_corpus()
    # The reverse now remembers what it inherited, so none of that counts as given in this call.
    call.given = {key: value for key, value in given.items() if not key.startswith("holdout.")}
    call.given["corpus.name"] = backwards.name
    return backwards


def prepare_members(call: Call, mirror: Location | None) -> None:
    """Of `corpus.join`. Each is a name in this workspace, or the path of a corpus in another."""
    given, name = call.given["corpus.join"], call.given["corpus.name"]
    for key in ("corpus.source_lang", "corpus.target_lang"):
        if key in call.given:
            raise NmtError(f"`{key}` cannot go with `corpus.join`, whose corpora have their own.")
    members = [_absolute(each) if len(Path(each).parts) > 1 else each for each in given]
    folders = [preparing.folder_of_member(call.workspace, each).resolve() for each in members]
    if call.workspace.corpus_folder(name).resolve() in folders:
        raise NmtError(f"{name} cannot be joined into itself. Give the result another name.")
    if len(set(folders)) < len(folders):
        raise NmtError(f"A corpus is twice among {', '.join(given)}. Give each once.")
    for member in members:
        if not Path(member).is_absolute() and not call.is_preview:
            ensure_named_prepared(call, member, mirror)
    call.given["corpus.join"] = members


def _up_to_subwords(
    call: Call, name: str | None, mirror: Location | None
) -> tuple[Corpus, Vocabulary]:
    call.also_given("corpus", name=name)
    call.uses(*DATA_SECTIONS)
    call.choose_corpus()
    call.preview(call.new_settings)
    corpus = ensure_prepared(call, mirror)
    # The settings are read again, since the vocabulary's size follows from the prepared corpus's.
    settings = call.new_settings()
    call.warn_of_idle(settings)
    vocabulary = ensure_vocabulary([corpus], settings.config.subwords, call.reporter)
    call.remember_corpus()
    return corpus, vocabulary


def _add_held_out_sets(
    call: Call, valid: Paths | Mapping[str, Location], test: Paths | Mapping[str, Location]
) -> None:
    corpus = call.new_settings().config.corpus
    for split, places, earlier in (("valid", valid, corpus.valids), ("test", test, corpus.tests)):
        if isinstance(places, Mapping):
            named = {name: os.fspath(path) for name, path in places.items()}
        else:
            joined = join_aligned(list(map(str, as_paths(places))), *corpus.directions)
            named = _name_sets(join_pairs(joined, corpus.directions), split)
        call.also_given("corpus", **{split: named.pop(split, None)})
        if named:  # Those of an earlier call stay.
            call.also_given("corpus", **{f"{split}s": earlier | named})


def _name_sets(places: list[str], split: str) -> dict[str, str]:
    """The first is `split`, and later ones are named after their files. NAME=PATH names any."""
    named: dict[str, str] = {}
    for place in places:
        name = re.sub(r"\W+", "-", Path(place).name.partition(".")[0]) if named else split
        if given := re.fullmatch(r"(\w[\w-]*)=(.+)", place):
            # A path may hold = itself, so what is on disk decides.
            start = Path(place).parts[0].partition("{")[0]
            if not any(entry.name.startswith(start) for entry in Path().iterdir()):
                name, place = given.groups()
        elif name in named and split == "valid":  # As with a/valid and b/valid.
            name = str(len(named) + 1)
        if name in named:
            kind = "validation" if split == "valid" else split
            raise NmtError(f"Two {kind} sets are named {name}. Give each as NAME=PATH.")
        named[name] = place
    return named


def _absolute(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _absolute(path) for name, path in value.items()}
    return list(map(_absolute, value)) if isinstance(value, list) else str(Path(value).absolute())
