"""The `bpe` stage learns a corpus's vocabulary, and stores it under its hash."""

import dataclasses
import itertools
import random
from collections.abc import Sequence
from pathlib import Path

from nmt.config.settings import SubwordConfig
from nmt.corpus.prepared import Corpus
from nmt.data.batching import temperature_factors
from nmt.data.capital_pieces import with_capitals
from nmt.progress import Reporter
from nmt.storage.files import content_hash, new_folder, taking_turns
from nmt.storage.records import read_disposable, read_record, write_record
from nmt.text.directions import languages_of
from nmt.text.languages import closeness
from nmt.text.lines import read_lines
from nmt.text.overlap import SentenceSet
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.subwords import learn_subwords
from nmt.tokenizers.trees import TreeTokenizer
from nmt.tokenizers.vocabulary import load_vocabulary, write_vocabulary

DESCRIPTION = "vocabulary.json"
INDEX = "vocabularies.json"  # This file records which text and settings gave which vocabulary.
_ROUND_TRIP_LINES = 2000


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
    """Load or learn one vocabulary for the training text of `corpora`. The first one stores it.

    Both sides share the vocabulary, except that a treebank's trees get symbols of their own.
    The share `capitals` of the lines that it learns from is written in capitals.
    """
    home = corpora[0]
    tags = dict.fromkeys([*config.tags, *(each.source_tag for each in corpora if each.source_tag)])
    config = dataclasses.replace(config, tags=list(tags))
    languages = _languages(corpora)
    settings = dataclasses.asdict(config)
    if not languages:
        del settings["language_temperature"]
    if capitals:
        settings["capitals"] = capitals
    # `prepare` has kept the held-out text out of the first corpus, but not out of the others.
    held_out = home.held_out_splits if corpora[1:] else []
    texts = [each.fingerprint("train") for each in corpora]
    key = content_hash(texts + list(map(home.fingerprint, held_out)), settings, *languages)
    with taking_turns(home.folder, reporter):
        index_file = home.folder / INDEX
        index = read_disposable(index_file).get("learned", {})
        if key in index and (folder := home.folder / index[key]).exists():
            vocabulary = open_vocabulary(folder)
            reporter.note(f"{folder} is up to date: {vocabulary.source.size:,} pieces.")
            return vocabulary

        lines = sample_lines(corpora, config)
        if held_out:
            banned = SentenceSet.in_files(home.text_files(*held_out), config.tags)
            lines = list(banned.without(lines, config.tags))
        if capitals:
            lines = with_capitals(lines, capitals, config.tags)
        reporter.note(f"Learning {config.algorithm} subwords from {len(lines):,} lines.")
        tokenizer = learn_subwords(lines, config, list(languages))
        vocabulary = Vocabulary(
            tokenizer, _tree_tokenizer(corpora, config) if home.treebank else tokenizer
        )
        store_vocabulary(home, vocabulary)
        write_record(index_file, {"learned": index | {key: vocabulary.hash}})

    if tokenizer.size < config.vocab_size:
        reporter.note(
            f"The corpus is too small for {config.vocab_size:,} pieces, so it gets "
            f"{tokenizer.size:,}."
        )
    checked = lines[:: max(1, len(lines) // _ROUND_TRIP_LINES)]
    decoded = map(tokenizer.decode, tokenizer.encode(checked))
    intact = sum(line == back for line, back in zip(checked, decoded, strict=True))
    reporter.note(
        f"Wrote {vocabulary_folder(home, vocabulary)}: {tokenizer.size:,} pieces. "
        f"{intact:,} of {len(checked):,} sampled lines round-trip exactly."
    )
    return vocabulary


def _tree_tokenizer(corpora: Sequence[Corpus], config: SubwordConfig) -> TreeTokenizer:
    trees = (tree for corpus in corpora for tree in read_lines(corpus.files("train")[1]))
    return TreeTokenizer.learn(trees, config.parts_of_speech)


def sample_lines(corpora: Sequence[Corpus], config: SubwordConfig) -> list[str]:
    """Return all lines of the training text, or a seeded sample if there are too many.

    In a multilingual corpus, small languages are repeated and large ones thinned, so that each gets
    pieces. Otherwise all the text is one pool.
    """
    if pools := list(_languages(corpora).values()):
        sizes = [sum(1 for path in paths for _ in read_lines(path)) for paths in pools]
    else:
        sides = 1 if corpora[0].treebank else 2
        pools = [[path for corpus in corpora for path in corpus.files("train")[:sides]]]
        sizes = [sides * sum(corpus.splits["train"] for corpus in corpora)]
    factors = temperature_factors(sizes, config.language_temperature)
    scale, chance = min(1.0, config.sample_lines / sum(sizes)), random.Random(config.seed)
    lines: list[str] = []
    for paths, size, factor in zip(pools, sizes, factors, strict=True):
        passes, rest = divmod(max(1, round(scale * factor * size)), size)
        if passes:
            lines += list(itertools.chain(*map(read_lines, paths))) * passes
        if rest:
            chosen = bytearray(size)
            for index in chance.sample(range(size), rest):
                chosen[index] = True
            lines += itertools.compress(itertools.chain(*map(read_lines, paths)), chosen)
    if len(pools) > 1:  # A long stretch that comes twice slows the unigram trainer down.
        chance.shuffle(lines)
    return lines


def _languages(corpora: Sequence[Corpus]) -> dict[str, list[Path]]:
    """Return the training files of each language that needs a token, by its first spelling."""
    files: dict[str, list[Path]] = {}
    for corpus in corpora if corpora[0].is_multilingual else []:
        for code in languages_of(corpus.directions):
            known = next((each for each in files if closeness(each, code) == 2), code)
            files.setdefault(known, []).extend(corpus.files_in("train", code))
    return files
