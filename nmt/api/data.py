"""`prepare`, `bpe` and `binarize` turn files of text into token files."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from nmt.api.call import Call, Common, model_place
from nmt.api.corpus_mining import LazyMining, with_documents_apart
from nmt.api.plan import Plan, planned
from nmt.config.sections.subwords import Algorithm
from nmt.config.settings import DATA_SECTIONS
from nmt.corpus import prepare as preparing
from nmt.corpus.multilingual_inputs import join_pairs
from nmt.corpus.prepared import MONO, NO_ALIGNMENT_CHECK, Corpus, CorpusMemory, names_files
from nmt.corpus.public import FLORES, has_downloads
from nmt.data.binarize import ensure_tokens
from nmt.data.bpe import ensure_vocabulary, vocabulary_folder
from nmt.data.capital_pieces import share_in_capitals
from nmt.errors import NmtError
from nmt.formats.detect import join_aligned
from nmt.formats.fairseq import find_languages
from nmt.storage.files import Location, Paths, as_paths
from nmt.text.directions import with_commas
from nmt.tokenizers.base import Vocabulary

_SPLITS = ("train", "valid", "test")
_OTHER_SIDE = {
    "subwords.source_model": "subwords.target_model",
    "subwords.target_model": "subwords.source_model",
}
_PATH_KEYS = (
    *("corpus.wsj", "corpus.fairseq", "corpus.valids", "corpus.tests"),
    *("corpus.dictionary", "corpus.source_documents", "corpus.target_documents"),
    *(f"corpus.{split}{side}" for split in _SPLITS for side in ("", "_source", "_target")),
)


@planned
def prepare(
    name: str | None = None,
    *,
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
    both_ways: bool | None = None,
    join: Paths | None = None,
    train: Paths | None = None,
    align: bool | None = None,
    opus: str | Sequence[str] | None = None,
    dictionary: Paths | None = None,
    mono: Paths = (),
    valid: Paths | Mapping[str, Location] = (),
    test: Paths | Mapping[str, Location] = (),
    filter_with: Location | None = None,
    source_column: str | int | Sequence[str | int] | None = None,
    target_column: str | int | Sequence[str | int] | None = None,
    extra_columns: Sequence[str] | None = None,
    encoding: str | None = None,
    treebank: bool | None = None,
    wsj: Location | None = None,
    reverse: bool = False,
    mirror: Location | None = None,
    **common: Unpack[Common],
) -> Plan[Corpus]:
    """Download or read a corpus, clean it, and store it in data/NAME with a report.

    `train`, `valid` and `test` are files, folders or prefixes, and the last two may map names to
    them. A validation or test set that is not given is held out from the training pairs. With
    several languages on a side, with `both_ways`, or with corpora to `join`, it is multilingual.
    `mono` names files of text in `target_lang` alone, which a run learns to denoise.

    Documents are aligned first, and `align` overrules the guess of what is a document. `opus` names
    public corpora, and a validation or test set may be "flores200". A `dictionary` is only trained
    on. The model `filter_with` helps to find misaligned pairs.
    """
    call = Call.of(**common).with_keywords(
        "corpus",
        name=name,
        source_lang=with_commas(source_lang),
        target_lang=with_commas(target_lang),
        both_ways=both_ways,
        join=join,
        train=train,
        opus=[opus] if isinstance(opus, str) else opus,
        dictionary=dictionary,
        source_column=with_commas(source_column),
        target_column=with_commas(target_column),
        extra_columns=extra_columns,
        encoding=encoding,
        treebank=treebank,
        wsj=wsj,
    )
    call = call.with_keywords("cleaning", filter_with=filter_with and model_place(filter_with))
    call.uses(*DATA_SECTIONS)
    if files := list(map(str, as_paths(mono))):
        call = _with_monolingual_text(call, files, has_sets=bool(valid or test or reverse))
    if call.given.get("corpus.wsj"):
        call = call.with_settings({"corpus.treebank": True})
    if names_files(call.given) and "corpus.name" not in call.given:
        raise NmtError("Give the corpus a name, as the first argument.")
    if data_bin := call.given.get("corpus.fairseq"):
        keys = ("corpus.source_lang", "corpus.target_lang")
        languages = find_languages(Path(data_bin), *map(call.given.get, keys))
        call = call.with_settings(dict(zip(keys, languages, strict=True)))
    call = _with_held_out_sets(with_members(call).with_corpus(), valid, test)
    # Paths are remembered, and later calls may come from another folder.
    call = call.with_settings(
        {k: _absolute(call.given[k]) for k in _PATH_KEYS if call.given.get(k)}
    )
    call = with_documents_apart(call, False if files else align)
    settings = call.new_settings()
    call.warn_of_idle(settings)
    if (
        mirror
        and not has_downloads(settings.config.corpus)
        and mirror != os.environ.get("NMT_MIRROR")
    ):
        call.reporter.warn("`mirror` has no effect, since the corpus has nothing to download.")

    def carry_out() -> Corpus:
        prepare_members(call, mirror)
        if reverse:
            return prepare_reverse(call, mirror).open_corpus()
        corpus = preparing.prepare(
            call.workspace, settings.config, _mirror(mirror), LazyMining(), call.reporter
        )
        call.remember_corpus()
        return corpus

    return Plan(lambda: settings, carry_out)


@planned
def bpe(
    corpus: str | None = None,
    *,
    vocab_size: int | None = None,
    algorithm: Algorithm | None = None,
    mirror: Location | None = None,
    **common: Unpack[Common],
) -> Plan[Path]:
    """Learn the subword vocabulary, or take a given one, and return its folder."""
    call = Call.of(**common).with_keywords("subwords", vocab_size=vocab_size, algorithm=algorithm)
    call = _for_subwords(call, corpus)
    return Plan(call.new_settings, lambda: vocabulary_folder(*_up_to_subwords(call, mirror)))


@planned
def binarize(
    corpus: str | None = None,
    *,
    mirror: Location | None = None,
    **common: Unpack[Common],
) -> Plan[Path]:
    """Turn the training and validation text into token files, and return their folder."""
    call = _for_subwords(Call.of(**common), corpus)
    return Plan(
        call.new_settings,
        lambda: ensure_tokens(*_up_to_subwords(call, mirror), call.reporter).folder,
    )


def ensure_prepared(call: Call, mirror: Location | None) -> Corpus:
    """Bring the call's corpus up to date."""
    call.corpus_name()
    config = call.new_settings().config
    return preparing.ensure_prepared(
        call.workspace, config, _mirror(mirror), LazyMining(), call.reporter
    )


def with_reverse(call: Call) -> Call:
    """Describe the reverse direction of the call's corpus, which is a corpus of its own."""
    forward = Corpus.open(call.workspace, call.forward_of(call.corpus_name()))
    remembered = CorpusMemory(call.workspace, forward.name).settings
    if remembered.get("corpus.source_tag"):
        raise NmtError(f"Reversing {forward.name} would put its source tag into the translations.")
    # The reverse inherits what was given for the cleaning and the subwords.
    inherited = {k: v for k, v in remembered.items() if not k.startswith(("corpus.", "presets."))}
    inherited = {_OTHER_SIDE.get(key, key): value for key, value in inherited.items()}
    given = {key: value for key, value in call.given.items() if not key.startswith("corpus.")}
    return dataclasses.replace(call, given=given | inherited | forward.described_backwards())


def prepare_reverse(call: Call, mirror: Location | None) -> Call:
    """Bring a corpus and its reverse up to date, and return the call for the reverse."""
    # The corpus that was used last may be a reverse already, which must not be reversed again.
    forward = call.with_settings({"corpus.name": call.forward_of(call.corpus_name())})
    ensure_prepared(forward, mirror)
    forward.remember_corpus()
    backwards = with_reverse(forward)
    call.reporter.note(f"Using the corpus {backwards.corpus_name()}.")
    ensure_prepared(backwards, mirror)
    backwards.remember_corpus()
    # The reverse now remembers what it inherited, so none of that counts as given in this call.
    own = ("corpus.", "holdout.", *NO_ALIGNMENT_CHECK)
    given = {key: value for key, value in call.given.items() if not key.startswith(own)}
    return call.for_corpus(backwards.corpus_name()).with_settings(given)


def with_members(call: Call) -> Call:
    """Check `corpus.join`. Each member is a name in this workspace, or the path of a corpus."""
    if not (given := call.given.get("corpus.join")) or "corpus.name" not in call.given:
        return call
    for key in ("corpus.source_lang", "corpus.target_lang"):
        if key in call.given:
            raise NmtError(f"`{key}` cannot go with `corpus.join`, whose corpora have their own.")
    members = [_absolute(each) if len(Path(each).parts) > 1 else each for each in given]
    folders = [preparing.folder_of_member(call.workspace, each).resolve() for each in members]
    if call.workspace.corpus_folder(name := call.corpus_name()).resolve() in folders:
        raise NmtError(f"{name} cannot be joined into itself. Give the result another name.")
    if len(set(folders)) < len(folders):
        raise NmtError(f"A corpus is twice among {', '.join(given)}. Give each once.")
    return call.with_settings({"corpus.join": members})


def prepare_members(call: Call, mirror: Location | None) -> None:
    """Bring the corpora that the call joins up to date, each with its own settings."""
    call.corpus_name()
    for member in call.given.get("corpus.join") or ():
        if not Path(member).is_absolute():
            ensure_prepared(call.for_corpus(member).with_corpus(), mirror)


def _mirror(mirror: Location | None) -> str | None:
    return os.fspath(mirror) if mirror else os.environ.get("NMT_MIRROR")


def _for_subwords(call: Call, name: str | None) -> Call:
    call.uses(*DATA_SECTIONS)
    return call.with_keywords("corpus", name=name).with_corpus()


def _up_to_subwords(call: Call, mirror: Location | None) -> tuple[Corpus, Vocabulary]:
    corpus = ensure_prepared(call, mirror)
    settings = call.new_settings()  # The vocabulary's size follows from the prepared corpus's.
    call.warn_of_idle(settings)
    capitals = share_in_capitals(corpus, settings.config)
    vocabulary = ensure_vocabulary([corpus], settings.config.subwords, call.reporter, capitals)
    call.remember_corpus()
    return corpus, vocabulary


def _with_monolingual_text(call: Call, files: list[str], has_sets: bool) -> Call:
    """Describe a corpus that has each line of `files` as both its source and its target."""
    language = call.given.get("corpus.target_lang")
    keys = ("source_lang", "both_ways", "treebank", "dictionary")
    others = any(f"corpus.{key}" in call.given for key in keys)
    if not language or "," in language or others or has_sets or names_files(call.given):
        raise NmtError(
            "`mono` takes one language as `target_lang`, and no `source_lang`, `reverse` or other "
            "files. The corpus that it is mixed into has the validation and test sets."
        )
    call = call.with_keywords("corpus", source_lang=MONO, train_source=files, train_target=files)
    return call.with_keywords("holdout", valid=0, test=0).with_keywords(
        "cleaning", drop_copies=False, drop_misaligned=False
    )


def _with_held_out_sets(
    call: Call, valid: Paths | Mapping[str, Location], test: Paths | Mapping[str, Location]
) -> Call:
    corpus = call.new_settings().config.corpus
    for split, places, earlier in (("valid", valid, corpus.valids), ("test", test, corpus.tests)):
        if isinstance(places, Mapping):
            named = {name: os.fspath(path) for name, path in places.items()}
        else:
            joined = join_aligned(list(map(str, as_paths(places))), *corpus.directions)
            named = _name_sets(join_pairs(joined, corpus.directions), split)
        call = call.with_keywords("corpus", **{split: named.pop(split, None)})
        if named:  # The named sets of an earlier call stay.
            call = call.with_keywords("corpus", **{f"{split}s": earlier | named})
    return call


def _name_sets(places: list[str], split: str) -> dict[str, str]:
    """Name the first set `split`, and later ones after their files, unless given as NAME=PATH."""
    named: dict[str, str] = {}
    for place in places:
        name = re.sub(r"\W+", "-", Path(place).name.partition(".")[0]) if named else split
        if given := re.fullmatch(r"(\w[\w-]*)=(.+)", place):
            # A path may hold = itself, so what is on disk decides.
            start = Path(place).parts[0].partition("{")[0]
            if not any(entry.name.startswith(start) for entry in Path().iterdir()):
                name, place = given.groups()
        elif name in named and split == "valid":  # This happens with a/valid and b/valid.
            name = str(len(named) + 1)
        if name in named:
            kind = "validation" if split == "valid" else split
            raise NmtError(f"Two {kind} sets are named {name}. Give each as NAME=PATH.")
        named[name] = place
    return named


def _absolute(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _absolute(path) for name, path in value.items()}
    if value == FLORES and not (Path(FLORES).exists() or any(Path().glob(f"{FLORES}.*"))):
        return value  # It names the download, since the user has no such files.
    return list(map(_absolute, value)) if isinstance(value, list) else str(Path(value).absolute())
