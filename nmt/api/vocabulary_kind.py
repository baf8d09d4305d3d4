"""Tell which kind of vocabulary a new run will have, before that vocabulary is made."""

import contextlib
import functools
from pathlib import Path

from nmt.config.resolve import VocabularyKind
from nmt.config.settings import Config
from nmt.data.bpe import place_of_model
from nmt.errors import NmtError
from nmt.model.folder import CONFIG, ModelFolder
from nmt.storage.files import file_hash
from nmt.storage.workspace import Workspace
from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.subwords import adopt_subwords


def kind_of_vocabulary(workspace: Workspace, config: Config) -> VocabularyKind:
    """Look into a vocabulary that is given as a file or as a model. Settings decide any other."""
    kind = VocabularyKind.of(config.subwords)
    # A published model may not be imported yet. Any damage is reported when the run begins.
    with contextlib.suppress(NmtError, OSError):
        if folder := config.train.vocabulary_model:
            return _kind_in(Path(folder), file_hash(Path(folder, CONFIG)))
        home = workspace.corpus_folder(str(config.corpus.name))
        for name in filter(None, config.subwords.models):
            file = place_of_model(home, name)
            if _is_of_characters(file, file_hash(file)):
                return kind._replace(has_characters=True)
    return kind


@functools.lru_cache(maxsize=8)  # A large vocabulary takes a while to load.
def _kind_in(folder: Path, _hash_of_config: str) -> VocabularyKind:
    vocabulary = ModelFolder(folder).vocabulary
    return VocabularyKind(
        is_joint=vocabulary.source is vocabulary.target or vocabulary.has_same_pieces,
        has_characters=any(
            _has_only_characters(side) for side in vocabulary if side.brackets is None
        ),
        is_cut=not all(side.takes_raw_text for side in vocabulary),
    )


@functools.lru_cache(maxsize=8)
def _is_of_characters(model: Path, _hash: str) -> bool:
    return _has_only_characters(adopt_subwords(model, []))


def _has_only_characters(tokenizer: Tokenizer) -> bool:
    """Special pieces, bytes and tags are longer, so only pieces of letters count."""
    pieces = (tokenizer.pieces([index])[0].lstrip(SPACE_MARK) for index in range(tokenizer.size))
    return not any(len(piece) > 1 and piece.isalpha() for piece in pieces)
