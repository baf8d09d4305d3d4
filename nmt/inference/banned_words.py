"""Keep words and phrases out of translations, whichever pieces would spell them.

Text is compared in a marked form, in which an edge mark stands for a space, and on both sides of
any other character that is no letter. With | for the mark, "a dog's" is |a|dog|'|s|. A whole word
is then a plain substring, |dog|, and a piece has the same form wherever it stands.

So a word may still begin a longer one. What is forbidden is the piece that would end it there.
"""

import bisect
import functools
import html
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import regex
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.inference.glossary import LETTER, SAME_LETTER
from nmt.model.layout import to_device
from nmt.search.logits_processors import Rows
from nmt.text.pieces import SPACE_MARK
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.imported import ImportedTokenizer

_EDGE = " "
_EDGES = re.compile(f"{_EDGE}{{2,}}")
_IS_LETTER = regex.compile(LETTER, regex.VERSION1)
_BYTE_PIECE = re.compile("<0x([0-9A-F]{2})>")
_REMEMBERED_STATES = 1024


class BannedWords:
    """This logits processor bans words. As in a glossary, one in lower case matches any case."""

    def __init__(self, words: Sequence[str], tokenizer: Tokenizer) -> None:
        self.spellings = _spellings(tokenizer)
        texts = [each.decode(errors="replace") for each in self.spellings]
        # These byte pieces can only go on with a character that another has begun.
        self.continuations = [n for n, own in enumerate(self.spellings) if b"\x80" <= own < b"\xc0"]
        forms = {form: word for word in words for form in (word, tokenizer.in_own_form(word))}
        in_any_case = {form: word for form, word in forms.items() if word == word.lower()}
        as_written = {form: word for form, word in forms.items() if form not in in_any_case}
        as_written |= {form.upper(): word for form, word in as_written.items()}
        self.matchers = [
            _Matcher(own, texts, _Marking(ignores_case))
            for own, ignores_case in [(in_any_case, True), (as_written, False)]
            if own
        ]

    def __call__(self, scores: Tensor, rows: Rows) -> None:
        places = [
            ids + row * scores.size(1)
            for row, (output, is_last) in enumerate(zip(rows.outputs, rows.is_last, strict=True))
            for ids in self.forbidden(output, is_last)
            if len(ids)
        ]
        if places:
            flat = to_device(np.concatenate(places), scores.device)
            scores.view(-1).index_fill_(0, flat, -math.inf)

    def forbidden(self, output: Sequence[int], is_last: bool) -> list[Ints]:
        """Return the ids that may not follow `output`. `is_last` says that the text ends there."""
        data = b"".join(map(self.spellings.__getitem__, output))
        text = data.decode(errors="replace")
        found = [each.forbidden(text, is_last) for each in self.matchers]
        if text.endswith("\N{REPLACEMENT CHARACTER}"):  # A character in bytes may be under way.
            ending = _EDGE if is_last else ""
            longer = (
                (data + self.spellings[n]).decode(errors="replace") for n in self.continuations
            )
            is_banned = [any(m.ends_word(each + ending) for m in self.matchers) for each in longer]
            found.append(np.array(self.continuations, np.int64)[np.array(is_banned, bool)])
        return found

    def word_in(self, text: str) -> str | None:
        """Return a banned word that `text` has, as the user wrote it."""
        found = (each.word_in(each.marked(f" {text} ")) for each in self.matchers)
        return next(filter(None, found), None)


class _Marking(dict[int, str]):
    """A marking gives text its marked form. It remembers the form of each character."""

    def __init__(self, ignores_case: bool) -> None:
        self.ignores_case = ignores_case

    def __call__(self, text: str) -> str:
        return _EDGES.sub(_EDGE, text.translate(self))

    def __missing__(self, code: int) -> str:
        character = chr(code).translate(SAME_LETTER)
        form = character.replace("İ", "i").casefold() if self.ignores_case else character
        form = unicodedata.normalize("NFD", form)
        if character.isspace():
            form = _EDGE
        elif unicodedata.category(character) == "Cf":  # A reader does not see a soft hyphen, say.
            form = ""
        elif not _IS_LETTER.match(character):
            form = _EDGE + form + _EDGE
        self[code] = form
        return form


class _Matcher:
    """A matcher finds the pieces that would complete one of its words, in one kind of marking."""

    def __init__(self, words: dict[str, str], pieces: Sequence[str], marked: _Marking) -> None:
        self.words = {marked(f" {form} "): word for form, word in words.items()}
        self.marked, self.pieces = marked, pieces
        self._sorted_words, self._longest = sorted(self.words), max(map(len, self.words))
        self._index = functools.cache(self._make_index)
        self._completing = functools.lru_cache(_REMEMBERED_STATES)(self._find_completing)

    def forbidden(self, text: str, is_last: bool) -> Ints:
        begun = (each for each in self._tails(text) if _starting_with(self._sorted_words, each))
        return self._completing(tuple(begun), is_last)

    def ends_word(self, text: str) -> bool:
        return any(each in self.words for each in self._tails(text))

    def word_in(self, marked: str) -> str | None:
        edges = _edges_of(marked)
        spans = (marked[a : b + 1] for n, a in enumerate(edges) for b in edges[n + 1 :])
        return next((self.words[each] for each in spans if each in self.words), None)

    def _tails(self, text: str) -> Iterable[str]:
        """Return the ends of the marked text that start at an edge, and so could be a word."""
        tail = self.marked(_EDGE + text)[-self._longest :]
        return (tail[start:] for start in _edges_of(tail))

    def _make_index(self, is_last: bool) -> tuple[list[str], Ints, Ints]:
        """Return the marked pieces in order, their ids, and the ids of those with a whole word."""
        marked = [self.marked(each + _EDGE if is_last else each) for each in self.pieces]
        ids = sorted(range(len(marked)), key=marked.__getitem__)
        whole = [n for n, each in enumerate(marked) if each.count(_EDGE) > 1 and self.word_in(each)]
        return [marked[n] for n in ids], np.array(ids), np.array(whole, np.int64)

    def _find_completing(self, begun: tuple[str, ...], is_last: bool) -> Ints:
        """Return the ids of the pieces that hold a whole word, or the rest of one that is begun."""
        (pieces, ids, whole), rests = self._index(is_last), set[str]()
        for start in begun:
            for number in _starting_with(self._sorted_words, start):
                if rest := self._sorted_words[number][len(start) :]:
                    # A piece's first edge merges with one that ends the text.
                    rests |= {rest, _EDGE + rest} if start.endswith(_EDGE) else {rest}
        spans = (_starting_with(pieces, rest) for rest in rests)
        return np.concatenate([whole, *(ids[span.start : span.stop] for span in spans)])


def _edges_of(marked: str) -> list[int]:
    return [place for place, character in enumerate(marked) if character == _EDGE]


def _starting_with(texts: Sequence[str], start: str) -> range:
    """Return the places in a sorted list of the texts that begin with `start`."""
    first = bisect.bisect_left(texts, start)
    return range(first, bisect.bisect_left(texts, start + "\U0010ffff", first))


def _spellings(tokenizer: Tokenizer) -> list[bytes]:
    """Return what each piece adds to the text, with its spaces. The end token adds a space."""
    table = tokenizer.table if isinstance(tokenizer, ImportedTokenizer) else None
    style = table.style if table else "sentencepiece" if tokenizer.is_sentencepiece else "words"

    def spelling(piece: str) -> bytes:
        if style == "sentencepiece":
            if byte := _BYTE_PIECE.fullmatch(piece):
                return bytes.fromhex(byte[1])
            piece = piece.replace(SPACE_MARK, " ")
        else:
            piece = piece[:-2] if style == "bpe" and piece.endswith("@@") else f"{piece} "
        if table and table.moses:
            piece = html.unescape(piece.replace("@-@", "-"))
        return piece.encode()

    spellings = list(map(spelling, tokenizer.pieces(range(tokenizer.size))))
    spellings[tokenizer.eos_id] = b" "
    return spellings
