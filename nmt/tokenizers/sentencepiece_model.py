"""Read, build and change the list of pieces in a SentencePiece model."""

from collections.abc import Callable, Iterable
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
    def charsmap(self) -> bytes:
        """Return the model's normalisation rules in their compiled form."""
        return self._proto.normalizer_spec.precompiled_charsmap

    def scores(self) -> dict[str, float]:
        """Return the score of every piece, in the order of their ids."""
        return {each.piece: each.score for each in self._proto.pieces}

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
