"""The `bpe` stage learns a corpus's vocabulary or takes the user's, and stores it by its hash."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.config.sections.subwords import SubwordConfig
from nmt.corpus.prepared import Corpus
from nmt.data.capital_pieces import with_capitals
from nmt.data.vocabulary_text import (
    BOTH_SIDES,
    Sides,
    files_by_language,
    sample_lines,
    training_pools,
)
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.storage.files import (
    content_hash,
    file_hash,
    new_folder,
    refuse_lfs_pointer,
    taking_turns,
    write_file,
)
from nmt.storage.records import read_disposable, read_record, write_record
from nmt.text.lines import read_file_blocks, read_lines
from nmt.text.overlap import SentenceSet
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.tokenizers.presplit import PresplitTokenizer
from nmt.tokenizers.subwords import adopt_subwords, check_tags, learn_subwords
from nmt.tokenizers.trees import TreeTokenizer
from nmt.tokenizers.vocabulary import load_vocabulary, write_vocabulary

DESCRIPTION = "vocabulary.json"
INDEX = "vocabularies.json"  # This file records which text and settings gave which vocabulary.
MAX_UNKNOWN_RATE = 0.2
_ROUND_TRIP_LINES = 2000

_SIDE_NAMES = {BOTH_SIDES: "", (0,): "source ", (1,): "target "}


class _Made(NamedTuple):
    tokenizer: Tokenizer
    lines: list[str]  # The tokenizer is checked on this sample of its text.


def vocabulary_folder(corpus: Corpus, vocabulary: Vocabulary) -> Path:
    return corpus.folder / vocabulary.hash


def open_vocabulary(folder: Path) -> Vocabulary:
    return load_vocabulary(read_record(folder / DESCRIPTION), folder / DESCRIPTION)


def store_vocabulary(corpus: Corpus, vocabulary: Vocabulary) -> None:
    folder = vocabulary_folder(corpus, vocabulary)
    if folder.exists():
        open_vocabulary(folder)  # Damage should show now, and not when training has begun.
        return
    with new_folder(folder) as staging:
        write_record(staging / DESCRIPTION, write_vocabulary(vocabulary, staging))


def ensure_vocabulary(
    corpora: Sequence[Corpus], config: SubwordConfig, reporter: Reporter, capitals: float = 0.0
) -> Vocabulary:
    """Load or make the vocabulary for the training text of `corpora`. The first one stores it.

    The share `capitals` of the lines that it learns from is written in capitals.
    """
    home = corpora[0]
    tags = dict.fromkeys([*config.tags, *(each.source_tag for each in corpora if each.source_tag)])
    config = dataclasses.replace(config, tags=list(tags))
    check_tags(config.tags, list(files_by_language(corpora)))
    with taking_turns(home.folder, reporter):
        names = dict.fromkeys(filter(None, config.models))
        given = {name: _given_model(home, name, reporter) for name in names}
        key, index_file = _key(corpora, config, given, capitals), home.folder / INDEX
        index = read_disposable(index_file).get("learned", {})
        if key in index and (folder := home.folder / index[key]).exists():
            vocabulary = open_vocabulary(folder)
            _keep_copies(home, given)
            reporter.note(f"{folder} is up to date: {_count_pieces(vocabulary)}.")
            return vocabulary

        made: list[_Made] = []
        for sides in _sides_of_tokenizers(home, config):
            if name := config.models[sides[0]]:
                made.append(_adopt(given[name], name, corpora, sides, config, reporter))
            elif config.algorithm == "none":
                made.append(_count(corpora, sides, config, reporter))
            else:
                made.append(_learn(corpora, sides, config, capitals, reporter))
        target = _tree_tokenizer(corpora, config) if home.treebank else made[-1].tokenizer
        vocabulary = Vocabulary(made[0].tokenizer, target)
        store_vocabulary(home, vocabulary)
        write_record(index_file, {"learned": index | {key: vocabulary.hash}})
        _keep_copies(home, given)

    intact = [
        line == tokenizer.decode(ids)
        for tokenizer, lines in made
        for line, ids in zip(lines, tokenizer.encode(lines), strict=True)
    ]
    reporter.note(
        f"Wrote {vocabulary_folder(home, vocabulary)}: {_count_pieces(vocabulary)}. "
        f"{sum(intact):,} of {len(intact):,} sampled lines round-trip exactly."
    )
    return vocabulary


def _key(
    corpora: Sequence[Corpus], config: SubwordConfig, given: Mapping[str, Path], capitals: float
) -> str:
    """Hash all that decides a vocabulary. A given model counts by its contents."""
    home, languages, settings = corpora[0], files_by_language(corpora), dataclasses.asdict(config)
    if not languages:
        del settings["language_temperature"]
    # These settings count only where they are used, so that stored vocabularies keep their keys.
    for name in ("model", "source_model", "target_model", "joint"):
        del settings[name]
    if given or not config.joint:
        settings["sides"] = [name and file_hash(given[name]) for name in config.models]
    if capitals:
        settings["capitals"] = capitals
    texts = [each.fingerprint("train") for each in corpora]
    held_out = map(home.fingerprint, _splits_to_keep_out(corpora))
    return content_hash([*texts, *held_out], settings, *languages)


def _splits_to_keep_out(corpora: Sequence[Corpus]) -> list[str]:
    """`prepare` has kept the held-out text out of the first corpus, but not out of the others."""
    return corpora[0].held_out_splits if corpora[1:] else []


def _sides_of_tokenizers(corpus: Corpus, config: SubwordConfig) -> list[Sides]:
    """List the sides that each tokenizer serves. A treebank's trees get symbols of their own."""
    if corpus.treebank:
        return [(0,)]
    return [BOTH_SIDES] if config.is_joint else [(0,), (1,)]


def _count_pieces(vocabulary: Vocabulary) -> str:
    source, target = vocabulary
    if source is target or isinstance(target, TreeTokenizer):
        return f"{source.size:,} pieces"
    return f"{source.size:,} source and {target.size:,} target pieces"


def _copy_of(corpus_folder: Path, given: str) -> Path:
    """Return where a corpus keeps its copy of the user's SentencePiece model."""
    return corpus_folder / f"given-{content_hash(given)}.model"


def _keep_copies(corpus: Corpus, given: Mapping[str, Path]) -> None:
    for name, path in given.items():
        write_file(_copy_of(corpus.folder, name), path.read_bytes())


def place_of_model(corpus_folder: Path, name: str) -> Path:
    """Return the user's SentencePiece model, or else the place of the corpus's copy of it."""
    return Path(name) if Path(name).is_file() else _copy_of(corpus_folder, name)


def _given_model(corpus: Corpus, name: str, reporter: Reporter) -> Path:
    if not (path := place_of_model(corpus.folder, name)).exists():
        problem = "is not a file" if Path(name).exists() else "does not exist"
        raise NmtError(f"{name} {problem}. Give the path of a SentencePiece model.")
    if path == Path(name):
        refuse_lfs_pointer(path)
    else:
        reporter.note(f"{name} is gone: using the copy that {corpus.name} keeps.")
    return path


def _adopt(
    path: Path,
    name: str,
    corpora: Sequence[Corpus],
    sides: Sides,
    config: SubwordConfig,
    reporter: Reporter,
) -> _Made:
    tokenizer = adopt_subwords(path, config.tags, list(files_by_language(corpora)))
    reporter.note(f"Taking the {_SIDE_NAMES[sides]}subwords of {name}.")
    lines = _few_lines(corpora, sides, config)
    if (share := tokenizer.share_in_bytes(lines)) > MAX_UNKNOWN_RATE:
        reporter.warn(
            f"{name} lacks many of the text's characters, so {share:.0%} of the tokens are bytes. "
            "Check that it was learned for this language."
        )
    return _Made(tokenizer, lines)


def _learn(
    corpora: Sequence[Corpus],
    sides: Sides,
    config: SubwordConfig,
    capitals: float,
    reporter: Reporter,
) -> _Made:
    lines = sample_lines(corpora, config, sides)
    if held_out := _splits_to_keep_out(corpora):
        banned = SentenceSet.in_files(corpora[0].text_files(*held_out), config.tags)
        lines = list(banned.without(lines, config.tags))
    if capitals:
        lines = with_capitals(lines, capitals, config.tags)
    side = "" if corpora[0].treebank else _SIDE_NAMES[sides]
    reporter.note(f"Learning {config.algorithm} {side}subwords from {len(lines):,} lines.")
    tokenizer = learn_subwords(lines, config, list(files_by_language(corpora)))
    if tokenizer.size < config.vocab_size and config.algorithm != "char":
        reporter.note(
            f"The corpus is too small for {config.vocab_size:,} {side}pieces, so it gets "
            f"{tokenizer.size:,}."
        )
    return _Made(tokenizer, lines[:: max(1, len(lines) // _ROUND_TRIP_LINES)])


def _count(
    corpora: Sequence[Corpus], sides: Sides, config: SubwordConfig, reporter: Reporter
) -> _Made:
    """Count the pieces of text that is already cut. A sample would miss some, so all is read."""
    counts = Counter[str]()
    for path in itertools.chain(*training_pools(corpora, sides)):
        for lines in read_file_blocks(path):
            counts.update(" ".join(lines).split())
    languages = list(files_by_language(corpora))
    tokenizer = PresplitTokenizer.of_commonest(counts, config.vocab_size, config.tags, languages)
    if rare := len(counts.keys() - set(tokenizer.pieces(range(tokenizer.size)))):
        reporter.warn(
            f"The {rare:,} rarest of the text's {len(counts):,} {_SIDE_NAMES[sides]}pieces become "
            "<unk>. To keep more, raise `subwords.vocab_size`."
        )
    return _Made(tokenizer, _few_lines(corpora, sides, config))


def _few_lines(corpora: Sequence[Corpus], sides: Sides, config: SubwordConfig) -> list[str]:
    return sample_lines(corpora, dataclasses.replace(config, sample_lines=_ROUND_TRIP_LINES), sides)


def _tree_tokenizer(corpora: Sequence[Corpus], config: SubwordConfig) -> TreeTokenizer:
    trees = (tree for corpus in corpora for tree in read_lines(corpus.files("train")[1]))
    return TreeTokenizer.learn(trees, config.parts_of_speech)
