"""Give `prepare` the parts of nmt.mining that it needs. They load only when they are used."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nmt.api.call import Call
from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.documents import Documents
from nmt.corpus.prepared import CorpusMemory
from nmt.errors import NmtError
from nmt.formats.detect import BY_SUFFIX, join_aligned
from nmt.formats.extra_columns import DOUBTFUL
from nmt.formats.prefixes import LANG, in_any_spelling
from nmt.formats.reader import Entry, Link, suffix_of
from nmt.lexicon.misalignment import PairScorer
from nmt.mining.collection import are_documents, files_of
from nmt.progress import Reporter
from nmt.text.languages import closeness

_AS_LINES = ("corpus.train", "corpus.train_source", "corpus.train_target")


class LazyMining:
    """This is the `Mining` of nmt.corpus. It imports torch and Numba only if they are needed."""

    def load_scorer(self, model: str, languages: tuple[str, str]) -> PairScorer:
        from nmt.mining.models import load_pair_scorer

        return load_pair_scorer(model, languages)

    def files_of(self, source: Path, target: Path, languages: tuple[str, str]) -> list[Path]:
        return [path for side in files_of(source, target, languages) for path in side]

    def align(
        self, documents: Documents, dictionary: Sequence[tuple[str, str]], reporter: Reporter
    ) -> Iterator[Entry]:
        from nmt.mining.bitext import align_documents

        bitext = align_documents(
            documents.source,
            documents.target,
            documents.languages,
            encoding=documents.config.corpus.encoding,
            dictionary=dictionary,
            encoder=documents.config.cleaning.filter_with,
            reporter=reporter,
        )
        for pair in bitext.pairs:
            link = Link(pair.document, pair.score < DOUBTFUL)
            yield Entry(pair.source_sentences[0] + 1, pair.source, pair.target, link=link)


def with_documents_apart(call: Call, align: bool | None) -> Call:
    """Move the training files that are documents to the settings for those.

    This is decided once, so files that a corpus has read line for line are still read so.
    """
    given = {key: call.given[key] for key in _AS_LINES if key in call.given}
    if not given:
        if align is not None:
            raise NmtError("`align` says how to read the training files. Give those too.")
        return call
    corpus = call.new_settings().config.corpus
    remembered = CorpusMemory(call.workspace, call.corpus_name()).settings
    is_as_before = all(remembered.get(key) == value for key, value in given.items())
    is_text = corpus.directions and not (corpus.treebank or corpus.iwslt14)
    if align is False or (is_as_before and not align) or not is_text:
        return call

    def needs_aligning(source: str, target: str) -> bool:
        return bool(align) or any(
            are_documents(Path(source.replace(LANG, s)), Path(target.replace(LANG, t)), (s, t))
            for s, t in corpus.directions
        )

    documents = [pair for pair in corpus.file_pairs("train") if needs_aligning(*pair)]
    lines = [pair for pair in corpus.file_pairs("train") if pair not in documents]
    places = []
    for place in join_aligned(corpus.train, *corpus.directions):
        if (sides := _sides_of(place, corpus)) and needs_aligning(*sides):
            documents.append(sides)
        else:
            places.append(place)
    if not documents:
        if align:
            raise NmtError(
                "`align` needs two files or folders, as `train_source` and `train_target`."
            )
        return call
    documents = [*corpus.document_pairs, *documents]
    return call.with_settings(
        {"corpus.train": places}
        | {
            f"corpus.train_{side}": [p[n] for p in lines]
            for n, side in enumerate(("source", "target"))
        }
        | {
            f"corpus.{side}_documents": [p[n] for p in documents]
            for n, side in enumerate(("source", "target"))
        }
    )


def _sides_of(place: str, corpus: CorpusConfig) -> tuple[str, str] | None:
    """Return where the two languages' documents would be, or None for a place of ready pairs."""
    if Path(place).is_dir():
        suffixes = {suffix_of(path.name) for path in Path(place).iterdir() if path.is_file()}
        languages = [code for direction in corpus.directions for code in direction]
        has_lines = any(closeness(code, suffix[1:]) for code in languages for suffix in suffixes)
        return None if has_lines or suffixes & BY_SUFFIX.keys() else (place, place)
    if LANG not in place:
        return None
    if corpus.is_multilingual:
        return place, place
    source, target = (
        str(in_any_spelling(place, code, corpus.languages) or place.replace(LANG, code))
        for code in corpus.languages
    )
    return source, target
