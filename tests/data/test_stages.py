"""These tests cover `nmt bpe` and `nmt binarize`."""

import numpy as np
import pytest
import sentencepiece

from nmt import NmtError
from nmt.config.sections.subwords import SubwordConfig
from nmt.corpus.prepared import Corpus
from nmt.data.binarize import TokenFolder, ensure_tokens
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Sentences, id_type, write_sentences
from nmt.data.vocabulary_text import sample_lines
from nmt.progress import Reporter
from nmt.storage.workspace import Workspace
from tests.helpers import EOS, demo_lines, edit_record, snapshot


def binarized(cli):
    cli("binarize")
    (folder,) = (cli.root / "data/toy").glob("*/tokens-*")
    return folder


def test_token_files_hold_what_sentencepiece_gives(toy):
    folder = binarized(toy)
    peer = sentencepiece.SentencePieceProcessor(str(folder.parent / "sentencepiece.model"))
    expected = peer.encode(demo_lines("train.de")[:150], add_eos=True)
    ids = np.fromfile(folder / "train.target.bin", "<u2")
    offsets = np.fromfile(folder / "train.target.idx", "<i8")
    assert [part.tolist() for part in np.split(ids, offsets[1:-1])] == expected
    _, target = TokenFolder.open(folder, open_vocabulary(folder.parent)).sentences("train")
    assert isinstance(target.ids, np.memmap)


def test_blocks_join_and_large_ids_survive(tmp_path):
    blocks = [[[70_000, 5], []], [[], [6]]]
    dtype = id_type(70_001)
    written = write_sentences(tmp_path / "x", (Sentences.from_lists(b, EOS) for b in blocks), dtype)
    assert written == (4, 7)
    ids, lengths = Sentences.open(tmp_path / "x", dtype, 4).gather(np.array([3, 1, 0]))
    assert (ids.tolist(), lengths.tolist()) == ([6, EOS, EOS, 70_000, 5, EOS], [2, 1, 3])


def test_unchanged_stages_do_nothing_and_say_so(toy):
    toy("binarize")
    before = snapshot(toy.root)
    assert toy("binarize").stderr.count("is up to date") == 3
    assert snapshot(toy.root) == before


def test_a_size_holds_until_it_is_changed(toy):
    assert "400 pieces" in toy("binarize").stderr
    toy("bpe --vocab-size 350")
    toy("prepare toy -s en -t de --train raw/train --valid raw/test --test raw/valid")
    assert "350 pieces" in toy("binarize").stderr
    assert "up to date: 400 pieces" in toy("bpe subwords.vocab_size=400").stderr


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_a_small_corpus_gets_a_smaller_vocabulary(toy, algorithm):
    result = toy(f"bpe --vocab-size 37000 --algorithm {algorithm}")
    assert "too small for 37,000 pieces" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vocab-size 100", "Raise --vocab-size"),
        ("--vocab-size 2", "--vocab-size"),
        ("--tag '<s>'", "cannot be a tag"),
        ("--tag 'a b'", "cannot be a tag"),
    ],
)
def test_refused_settings_are_not_remembered(toy, options, message):
    assert message in toy.fails(f"bpe {options}")
    assert "up to date: 400 pieces" in toy("bpe").stderr


def test_a_large_corpus_is_sampled_by_seed_from_both_sides(toy):
    corpus = Corpus.open(Workspace(toy.root), "toy")
    first, other, again = (
        sample_lines([corpus], SubwordConfig(sample_lines=60, seed=seed)) for seed in (1, 2, 1)
    )
    assert len(first) == 60 and first == again != other
    assert 15 < len(set(first) & set(demo_lines("train.de"))) < 45


def test_foreign_or_cut_token_files_are_refused(toy):
    folder = binarized(toy)
    vocabulary = open_vocabulary(folder.parent)
    (folder / "train.source.bin").write_bytes(b"\0\0")
    with pytest.raises(NmtError, match=r"train\.source\.bin is damaged"):
        TokenFolder.open(folder, vocabulary).sentences("train")
    edit_record(folder / "tokens.json", vocabulary="other")
    assert "made with the vocabulary other" in toy.fails("binarize")


def test_an_absurd_unknown_rate_stops_binarize(toy, monkeypatch):
    (folder,) = (toy.root / "data/toy").glob("*/vocabulary.json")
    vocabulary = open_vocabulary(folder.parent)
    unknown = [vocabulary.source.unk_id]
    monkeypatch.setattr(
        vocabulary.source, "encode", lambda lines, threads: [unknown for _ in lines]
    )
    with pytest.raises(NmtError, match="100% of the tokens"):
        ensure_tokens(Corpus.open(Workspace(toy.root), "toy"), vocabulary, Reporter())
