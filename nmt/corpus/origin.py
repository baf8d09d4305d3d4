"""Hash the files and settings that a corpus is made from, so that any change to them shows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.config.settings import Config
from nmt.config.validation import as_flat
from nmt.corpus.documents import Mining, add_documents
from nmt.corpus.download import identity
from nmt.corpus.inputs import find_inputs
from nmt.corpus.opus import OpusCorpus
from nmt.corpus.places import files_of
from nmt.corpus.prepared import Corpus
from nmt.registry import chosen_in
from nmt.storage.files import content_hash, file_hash
from nmt.storage.migrations import deciding_settings


class Origin(NamedTuple):
    fingerprint: str  # This changes when the corpus must be made again.
    own_files: dict[str, dict[str, str]]  # Each split lists the user's files, with their hashes.
    unpacked: Mapping[str, str] = {}  # These files of a mirror stand in for places within archives.
    opus: Sequence[OpusCorpus] = ()  # These are the versions that were chosen.


def origin_of(config: Config, mining: Mining) -> Origin:
    """Hash the inputs without fetching any, since a download counts by its checksum."""
    corpus = config.corpus
    unfetched = {name: Path("<download>", name) for name in corpus.downloads}
    checksums = {unfetched[name]: identity(name, each) for name, each in corpus.downloads.items()}
    found = find_inputs(corpus, unfetched)
    add_documents(found, config, mining)
    inputs = found.all_together()
    hashes = {p: checksums.get(p) or file_hash(p) for p in {f.path for f in files_of(inputs)}}
    files, own_files = {}, {}
    for split in inputs:
        files[split] = [(hashes[file.path], file.member) for file in files_of(inputs, split)]
        own = (file.path for file in files_of(inputs, split) if file.path not in checksums)
        own_files[split] = {str(path.absolute()): hashes[path] for path in own}
    filters = [
        (part.source_code(), part.settings(config.cleaning.parts))
        for part in chosen_in(config.cleaning)
    ]
    settings = deciding_settings(as_flat(config))
    languages: object = corpus.source_lang, corpus.target_lang
    if corpus.is_multilingual:
        members = [Corpus.at(Path(each)).directions for each in corpus.join]
        languages = corpus.directions, corpus.both_ways, members
    # The same files give other pairs as dictionaries or as documents.
    kinds = len(corpus.dictionary), len(corpus.source_documents)
    extras = [*filters, *([kinds] if any(kinds) else [])]
    return Origin(content_hash(languages, corpus.treebank, files, settings, *extras), own_files)
