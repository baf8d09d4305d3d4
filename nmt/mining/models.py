"""Open the model that a user names, to align sentences or to judge pairs with it.

A model is a folder of nmt's, or a sentence encoder in transformers' layout, in a folder or on the
Hugging Face Hub. This is the only way into the part of this package that needs torch.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmt.errors import NmtError
from nmt.inference.translator import Translator
from nmt.interop.huggingface.hub_files import read_json
from nmt.lexicon.misalignment import PairScorer
from nmt.lexicon.rows import Floats
from nmt.mining.sentence_encoder import SentenceEncoder, download
from nmt.mining.similarity import Encoder
from nmt.mining.translation_model import TranslationModel
from nmt.model.folder import looks_like_hub_name
from nmt.progress import Reporter, Silent
from nmt.runtime.devices import pick_device
from nmt.storage.files import Location


def load_encoder(
    model: Location,
    languages: tuple[str, str],
    *,
    device: str | None = None,
    reporter: Reporter | None = None,
) -> Encoder:
    """Return an encoder for `align_sentences` and `pair_documents`, which encodes no text twice."""
    encode = _open(model, languages, device, reporter or Silent())
    known: tuple[dict[str, Floats], dict[str, Floats]] = {}, {}

    def encoder(texts: Sequence[str], side: int) -> Floats:
        if new := [text for text in dict.fromkeys(texts) if text not in known[side]]:
            known[side].update(zip(new, encode(new, side), strict=True))
        return np.stack([known[side][text] for text in texts])

    return encoder


def load_pair_scorer(
    model: Location, languages: tuple[str, str], *, device: str | None = None
) -> PairScorer:
    """Return a function that scores pairs, as `find_misaligned` takes it for its `model`."""
    opened = _open(model, languages, device, Silent())
    if isinstance(opened, TranslationModel):
        return opened.score_pairs
    return lambda sources, targets: np.vecdot(opened(sources, 0), opened(targets, 1))


def _open(
    model: Location, languages: tuple[str, str], device: str | None, reporter: Reporter
) -> SentenceEncoder | TranslationModel:
    folder = Path(model)
    if not folder.exists() and looks_like_hub_name(str(model)):
        folder = download(str(model))
    if not (folder / "config.json").is_file():
        raise NmtError(
            f"{model} is no model folder, since it has no config.json. Give a folder such as "
            "runs/NAME/best, or a sentence encoder such as sentence-transformers/LaBSE."
        )
    if "format_version" in read_json(folder / "config.json"):
        translator = Translator.load(folder, device=device, reporter=Silent())
        return TranslationModel(translator, languages, reporter)
    return SentenceEncoder(folder, pick_device(device), reporter)
