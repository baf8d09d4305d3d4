"""Convert the tokenizers of transformers' translation models to nmt's, and back."""

import base64
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nmt.errors import NmtError, import_extra
from nmt.interop.huggingface.added_tokens import (
    TokenizerKind,
    for_transformers,
    read_added_tokens,
    with_added_tokens,
)
from nmt.interop.huggingface.hub_files import read_json
from nmt.interop.scripts import distinct_pieces
from nmt.interop.weight_names import cannot_represent
from nmt.model.config import ModelConfig
from nmt.storage.records import Record
from nmt.text.pieces import LANGUAGE_TAG
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from nmt.tokenizers.sentencepiece_model import Kind, SentencePieceModel
from nmt.tokenizers.subwords import read_foreign_model

_SUBWORD_FILES = ("sentencepiece.bpe.model", "spiece.model")
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
# These patterns match the language tokens of M2M100, mBART, NLLB and, in the T5 family, MADLAD.
_NLLB_LANGUAGE = r"[a-z]{3}_[A-Z][a-z]{3}"
_LANGUAGE = re.compile(rf"__([\w-]+)__|([a-z]{{2}}_[A-Z]{{2}})|({_NLLB_LANGUAGE})")
_MADLAD_LANGUAGE = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)?)>")
_NO_TEXT = re.compile(r"<s>|<mask>|▁?<extra_id_\d+>|<unused\d+>")
# Embeddings are often padded to a round number. More spare rows than this mean a wrong tokenizer.
_MOST_SPARE_ROWS = 1024
_T5_UNK_ID = 2
_ONLY_IN_MBART_50 = "af_ZA"
_LANGUAGE_LAST = "its language token after the sentence, and not before it"


def read_marian_vocabulary(folder: Path, sizes: tuple[int, int], settings: Record) -> Vocabulary:
    """Read Marian's vocabulary, with ids from the JSON files, since SentencePiece's ids differ."""

    def side(ids_file: str, subwords: str, size: int) -> ImportedTokenizer:
        ids = read_json(folder / ids_file)
        by_id = {index: piece for piece, index in ids.items() if isinstance(index, int)}
        # With a vocabulary for each side, transformers numbers added tokens by the source's.
        own = added if ids_file == "vocab.json" else {}
        new = {i: token["content"] for i, token in own.items() if token["content"] not in ids}
        # Pegasus has spare rows on its smaller side, and resized embeddings may be padded.
        is_pegasus = settings["model_type"] == "pegasus"
        most_spare = size if is_pegasus else _MOST_SPARE_ROWS if new else 0
        fits = by_id and min(by_id) >= 0 and max(by_id) < size
        if not fits or size - 1 - max(by_id | new) > most_spare:
            raise _misfit(folder / ids_file, len(ids), size)
        pieces = _with_gaps_filled(by_id | new, size)
        table = PieceTable(
            pieces,
            "sentencepiece",
            pad_id=ids["<pad>"],
            unk_id=ids["<unk>"],
            start_id=settings.get("decoder_start_token_id", ids["<pad>"]),
            eos_id=ids["</s>"],
            language_tags=True,
            reserved=pieces[max(by_id | new) + 1 :] if new else [],
        )
        of_text = {i: t for i, t in own.items() if not _is_control(t["content"], LANGUAGE_TAG)}
        tokenizer = ImportedTokenizer(table, read_foreign_model(folder / subwords)[0])
        return with_added_tokens(tokenizer, of_text, "marian", folder)

    options = read_json(folder / "tokenizer_config.json", optional=True)
    added, is_separate = read_added_tokens(folder, {}, options), options.get("separate_vocabs")
    return Vocabulary(
        side("vocab.json", "source.spm", sizes[0]),
        side("target_vocab.json" if is_separate else "vocab.json", "target.spm", sizes[1]),
    )


def _is_control(token: str, of_languages: re.Pattern[str]) -> bool:
    """Detect a special or language token. Unlike transformers, nmt never reads text as one."""
    is_special = token in _FAIRSEQ_SPECIALS or _NO_TEXT.fullmatch(token)
    return bool(is_special or of_languages.fullmatch(token))


def read_published_vocabulary(folder: Path, size: int, settings: Record) -> Vocabulary:
    """Read the tokenizer of NLLB, M2M100, mBART-50 or the T5 family, which both sides share."""
    is_t5 = settings["model_type"] in ("t5", "mt5")
    options = read_json(folder / "tokenizer_config.json", optional=True)
    kind = options.get("tokenizer_class") or settings.get("tokenizer_class") or ""
    if options.get("legacy_behaviour") or kind.startswith("MBartTokenizer"):
        raise cannot_represent(folder, _LANGUAGE_LAST)

    whole = read_json(folder / "tokenizer.json", optional=True)
    subwords = _subwords(folder, whole)
    by_id = _pieces_of_text(folder, whole, subwords, is_t5)
    tokens = read_added_tokens(folder, whole, options)
    if not is_t5 and not any(_LANGUAGE.fullmatch(each["content"]) for each in tokens.values()):
        tokens |= _listed_tokens(folder, options, first_free=max(by_id) + 1)
    added = {index: token["content"] for index, token in tokens.items()}
    if "__en__" in added.values() and not whole and not (folder / "vocab.json").exists():
        raise NmtError(f"{folder} has no vocab.json, which holds M2M100's ids. Download it too.")
    if max(by_id) >= size or size - max(by_id | added) > _MOST_SPARE_ROWS:
        raise _misfit(folder, len(by_id), size)
    pieces = _with_gaps_filled(by_id | added, size)
    if "<unk>" not in pieces:
        raise cannot_represent(folder, "no piece <unk>")

    pattern, candidates = (_MADLAD_LANGUAGE, pieces) if is_t5 else (_LANGUAGE, added.values())
    found = filter(None, map(pattern.fullmatch, candidates))
    languages = {each[each.lastindex or 0]: each[0] for each in found if each[0] in pieces}
    if not languages and not is_t5:
        raise NmtError(
            f"{folder} names no language tokens. Download its tokenizer.json or its "
            "special_tokens_map.json too."
        )
    if settings["model_type"] == "mbart" and not kind and _ONLY_IN_MBART_50 not in languages:
        raise cannot_represent(folder, _LANGUAGE_LAST)
    pad, eos, start = (0, 1, 0) if is_t5 else (1, 2, 2)
    stated_start = settings.get("decoder_start_token_id")
    table = PieceTable(
        pieces,
        "sentencepiece",
        pad_id=settings.get("pad_token_id", pad),
        unk_id=pieces.index("<unk>"),
        start_id=start if stated_start is None else stated_start,
        eos_id=settings.get("eos_token_id", eos),
        normalises=are_nllbs(languages),
        languages=languages,
        reserved=list(filter(_NO_TEXT.fullmatch, pieces)),
    )
    # A language that was added to MADLAD is text, like its own, but SentencePiece lacks it.
    of_text = {
        index: token
        for index, token in tokens.items()
        if not _is_control(token["content"], pattern)
        or (is_t5 and index not in by_id and token["content"] in languages.values())
    }
    if is_t5 or settings["model_type"] == "mbart":
        tokenizer_kind: TokenizerKind = "t5" if is_t5 else "mbart"
    else:
        tokenizer_kind = "nllb" if whole or table.normalises else "m2m100"
    tokenizer = ImportedTokenizer(table, subwords)
    tokenizer = with_added_tokens(tokenizer, of_text, tokenizer_kind, folder)
    return Vocabulary(tokenizer, tokenizer)


def are_nllbs(codes: Iterable[str]) -> bool:
    """Return whether the codes are NLLB's. Only they tell it from M2M100, whose type it shares."""
    return any(re.fullmatch(_NLLB_LANGUAGE, code) for code in codes)


def _subwords(folder: Path, whole: Record) -> bytes:
    """Read the SentencePiece model, or rebuild it, as transformers 5 saves only tokenizer.json."""
    if path := next((folder / name for name in _SUBWORD_FILES if (folder / name).exists()), None):
        return read_foreign_model(path)[0]
    if not whole:
        raise NmtError(
            f"{folder} has no tokenizer. Download its {' or '.join(_SUBWORD_FILES)} or "
            "tokenizer.json."
        )
    model = Record(whole["model"], whole.path)
    if model["type"] == "Unigram":
        scores = dict(model["vocab"])
    elif model["type"] == "BPE":  # A piece's score is its place among the merges.
        merges = ["".join(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]
        ranks = {piece: -rank for rank, piece in reversed(list(enumerate(merges)))}
        scores = {piece: ranks.get(piece, -len(merges)) for piece in model["vocab"]}
    else:
        raise cannot_represent(whole.path, f"a tokenizer of type {model['type']}")
    special = {token["content"] for token in whole.get("added_tokens", []) if token["special"]}

    def kind_of(piece: str) -> Kind:
        if piece == "<unk>":
            return "UNKNOWN"
        if _MADLAD_LANGUAGE.fullmatch(piece):
            return "USER_DEFINED"
        if re.fullmatch("<0x[0-9A-F]{2}>", piece):
            return "BYTE"
        return "CONTROL" if piece in special or _NO_TEXT.fullmatch(piece) else "NORMAL"

    pieces = ((piece, score, kind_of(piece)) for piece, score in scores.items())
    charsmap = base64.b64decode(next(_charsmaps(whole.get("normalizer")), ""))
    return SentencePieceModel.of(model["type"].lower(), pieces, charsmap).serialised()


def _charsmaps(normalizer: dict[str, Any] | None) -> Iterator[str]:
    if normalizer and normalizer.get("precompiled_charsmap"):
        yield normalizer["precompiled_charsmap"]
    for inner in (normalizer or {}).get("normalizers", []):
        yield from _charsmaps(inner)


def _pieces_of_text(folder: Path, whole: Record, subwords: bytes, is_t5: bool) -> dict[int, str]:
    ids = whole["model"]["vocab"] if whole else read_json(folder / "vocab.json", optional=True)
    if isinstance(ids, list):
        return {index: piece for index, (piece, _score) in enumerate(ids)}
    if ids:
        return {index: piece for piece, index in ids.items()}
    pieces = list(SentencePieceModel(subwords).scores())
    # fairseq put its four special symbols in the place of SentencePiece's three.
    return dict(enumerate(pieces if is_t5 else [*_FAIRSEQ_SPECIALS, *pieces[3:]]))


def _listed_tokens(folder: Path, options: Record, first_free: int) -> dict[int, dict[str, Any]]:
    """Number special tokens from `first_free`, since older files list them without ids."""
    lists = options | read_json(folder / "special_tokens_map.json", optional=True)
    tokens = lists.get("additional_special_tokens") or lists.get("extra_special_tokens") or []
    names = (token if isinstance(token, str) else token["content"] for token in tokens)
    return {i: {"content": name, "special": True} for i, name in enumerate(names, first_free)}


def _with_gaps_filled(by_id: dict[int, str], size: int) -> list[str]:
    return [by_id.get(index, f"<unused{index}>") for index in range(size)]


def _misfit(place: Path, pieces: int, size: int) -> NmtError:
    return NmtError(
        f"{place} has {pieces:,} pieces, but the weights have {size:,}. "
        "Use the files of one model together."
    )


def write_published_tokenizer(
    folder: Path, tokenizer: ImportedTokenizer, config: ModelConfig
) -> None:
    """Write a tokenizer with which `AutoTokenizer` gives nmt's ids, also for added pieces.

    It is a tokenizer.json, since transformers' SentencePiece classes fix the language tokens' ids.
    """
    transformers = import_extra("transformers", "This export")
    model, table = SentencePieceModel(tokenizer.subwords or b""), tokenizer.table
    scores, languages = model.scores(), list(table.languages.values())
    pieces, added = distinct_pieces(tokenizer), for_transformers(table.added)
    options: dict[str, Any] = {
        "pad_token": table.pieces[table.pad_id],
        "_spm_precompiled_charsmap": model.charsmap or None,
    }
    if model.algorithm == "unigram":
        # A piece that SentencePiece lacks must never be cut out of text.
        never = min(scores.values()) - 1e4
        options["vocab"] = [(piece, scores.get(piece, never)) for piece in pieces]
    else:
        ids = options["vocab"] = {piece: index for index, piece in enumerate(pieces)}
        options["merges"] = [
            (piece[:cut], piece[cut:])
            for piece in sorted(scores, key=lambda piece: -scores[piece])
            for cut in range(1, len(piece))
            if all(each in ids and each in scores for each in (piece, piece[:cut], piece[cut:]))
        ]
    if config.tokens.prompt is not None:
        made = transformers.T5Tokenizer(**options, extra_ids=0)
        if table.unk_id != _T5_UNK_ID:  # T5Tokenizer fixes <unk> at 2, which is MADLAD's end token.
            models = import_extra("tokenizers", "This export").models
            made.backend_tokenizer.model = models.Unigram(options["vocab"], table.unk_id)
            made = transformers.PreTrainedTokenizerFast(
                tokenizer_object=made.backend_tokenizer, **made.special_tokens_map
            )
        made.add_tokens(added)
        made.save_pretrained(folder)
        return
    source = table.languages.get(config.default_source or "", languages[0])
    options["tgt_lang"] = table.languages.get(config.default_target or "")
    if model.algorithm == "unigram":
        made = transformers.MBart50Tokenizer(**options)
        made.add_tokens(languages, special_tokens=True)
        if source in made.lang_code_to_id:  # With a new language as default, loading would fail.
            made.src_lang = made.init_kwargs["src_lang"] = source
    else:
        options |= {"src_lang": source, "extra_special_tokens": languages, "mask_token": None}
        made = transformers.NllbTokenizer(**options)
    made.add_tokens(added)
    made.save_pretrained(folder)
