"""Read, build and change the list of pieces in a SentencePiece model."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

Algorithm = Literal["bpe", "unigram"]
Kind = Literal["NORMAL", "UNKNOWN", "CONTROL", "USER_DEFINED", "UNUSED", "BYTE"]

# In a unigram model, a joined piece scores this many nats more than its parts, so that it wins.
_LEAD_OVER_PARTS = 0.1


class NewPiece(NamedTuple):
    text: str
    parts: tuple[str, ...] = ()  # A subword joins these two pieces.
    language: str | None = None  # A language's token has the language's code here.


class SentencePieceModel:
    def __init__(self, serialised: bytes = b"") -> None:
        from sentencepiece import sentencepiece_model_pb2  # It loads protobuf, which is slow.

        self._proto: Any = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
        self._proto.ParseFromString(serialised)

    @classmethod
    def of(
        cls, algorithm: Algorithm, pieces: Iterable[tuple[str, float, Kind]], charsmap: bytes
    ) -> "SentencePieceModel":
        model = cls()
        model._proto.trainer_spec.model_type = algorithm.upper()
        model._proto.normalizer_spec.precompiled_charsmap = charsmap
        for text, score, kind in pieces:
            model._proto.pieces.add(piece=text, score=score, type=kind)
            model._proto.trainer_spec.byte_fallback |= kind == "BYTE"
        return model

    def serialised(self) -> bytes:
        return self._proto.SerializeToString()

    @property
    def algorithm(self) -> Algorithm:
        spec = self._proto.trainer_spec
        return "bpe" if spec.model_type == spec.BPE else "unigram"

    @property
    def model_type(self) -> str:
        """Return bpe, unigram, char or word."""
        spec = self._proto.trainer_spec
        return spec.ModelType.Name(spec.model_type).lower()

    @property
    def encodes_words_alone(self) -> bool:
        """Return whether a line's ids are those of its words, each encoded by itself."""
        trainer, normaliser = self._proto.trainer_spec, self._proto.normalizer_spec
        changes_text = self.charsmap or normaliser.remove_extra_whitespaces
        marks_starts = normaliser.add_dummy_prefix and not trainer.treat_whitespace_as_suffix
        spans_words = any("▁" in each.piece[1:] for each in self._proto.pieces)
        return marks_starts and not changes_text and not spans_words

    @property
    def charsmap(self) -> bytes:
        """Return the model's normalisation rules in their compiled form."""
        return self._proto.normalizer_spec.precompiled_charsmap

    def scores(self) -> dict[str, float]:
        """Return the score of every piece, in the order of their ids."""
        return {each.piece: each.score for each in self._proto.pieces}

    def learned_scores(self) -> dict[str, float]:
        """Return the scores of the pieces that are no special pieces, tags or bytes."""
        return {each.piece: each.score for each in self._proto.pieces if each.type == each.NORMAL}

    def lay_out(
        self, specials: Sequence[str], language_tokens: Sequence[str], tags: Sequence[str]
    ) -> None:
        """Put these pieces and the 256 bytes first, as they are in a model that nmt learned.

        `specials` are those for padding, unknown text, the start and the end. The model cuts text
        as before, but spells in bytes what it did not know.
        """
        first: dict[str, Kind] = dict.fromkeys([*specials, *language_tokens], "CONTROL")
        first[specials[1]] = "UNKNOWN"
        first |= dict.fromkeys(tags, "USER_DEFINED")
        first |= dict.fromkeys((f"<0x{byte:02X}>" for byte in range(256)), "BYTE")
        # No text encodes to a control symbol, so the model's own have no further use.
        rest = [
            each
            for each in self._proto.pieces
            if each.type not in (each.CONTROL, each.UNKNOWN) and each.piece not in first
        ]
        del self._proto.pieces[:]
        for text, kind in first.items():
            self._proto.pieces.add(piece=text, score=0.0, type=kind)
        self._proto.pieces.extend(rest)
        spec = self._proto.trainer_spec
        spec.byte_fallback = True
        spec.pad_id, spec.unk_id, spec.bos_id, spec.eos_id = range(4)
        for name in ("pad", "unk", "bos", "eos"):
            spec.ClearField(f"{name}_piece")
        # A shared model must not reveal the paths of the trainer's files, nor the sentences that
        # older releases of SentencePiece kept for a test of their own.
        self._proto.DiscardUnknownFields()
        for field, _ in self._proto.ListFields():
            if field.name == "self_test_data":
                self._proto.ClearField(field.name)
        spec.ClearField("input")
        spec.ClearField("model_prefix")
        for rules in (self._proto.normalizer_spec, self._proto.denormalizer_spec):
            if rules.normalization_rule_tsv:
                rules.ClearField("normalization_rule_tsv")

    def add(self, pieces: Iterable[NewPiece], language_kind: Kind | None) -> None:
        """Append `pieces`, except subwords whose parts the model lacks.

        Language tokens are appended only if `language_kind` is given.
        """
        scores = self.scores()
        lowest = min(scores.values())
        for text, parts, language in pieces:
            if text in scores or any(part not in scores for part in parts):
                continue
            if language and language_kind:
                self._proto.pieces.add(piece=text, score=0.0, type=language_kind)
            elif not language:
                if self.algorithm == "bpe":  # BPE merges by score, so the lowest score goes last.
                    lowest -= 1
                is_joined = parts and self.algorithm == "unigram"
                joined = sum(scores[part] for part in parts) + _LEAD_OVER_PARTS
                scores[text] = joined if is_joined else lowest
                self._proto.pieces.add(piece=text, score=scores[text])

    def stop_normalising(self, characters: Iterable[str]) -> None:
        """Drop the rules that rewrite these characters. transformers reads the same rules."""
        import sentencepiece

        if not self.charsmap:
            return
        sentencepiece.set_min_log_level(2)  # Otherwise it reports on each table that it compiles.
        rules = sentencepiece.SentencePieceNormalizer(model_proto=self.serialised()).decompile()
        spared = set(characters)
        others = [(before, after) for before, after in rules if spared.isdisjoint(before)]
        spec = self._proto.normalizer_spec
        if not others:
            spec.precompiled_charsmap = b""
        elif len(others) < len(rules):
            compiled = sentencepiece.SentencePieceNormalizer(norm_map=others)
            new_spec = type(spec).FromString(compiled.serialized_normalizer_spec())
            spec.precompiled_charsmap = new_spec.precompiled_charsmap

    def keep(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """Drop the learned pieces that are not wanted. Return the former ids of all that stay."""
        pieces = list(self._proto.pieces)
        kept = [i for i, p in enumerate(pieces) if p.type != p.NORMAL or is_wanted(p.piece)]
        del self._proto.pieces[:]
        self._proto.pieces.extend(pieces[index] for index in kept)
        return kept
