"""Given SentencePiece models, separate sides, characters, and text that is already cut."""

import functools
import io
import json
import shutil

import httpx
import pytest
import sacrebleu
import sentencepiece
import yaml

from nmt import Translator, serve
from nmt.config.sections.subwords import SubwordConfig
from nmt.data import binarize
from nmt.data.token_files import Sentences
from nmt.model.folder import ModelFolder
from nmt.text.lines import read_lines
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from nmt.tokenizers.subwords import adopt_subwords, learn_subwords
from tests.helpers import MICRO, demo_lines, snapshot, write_demo, write_lines
from tests.three_languages import FILES, write_three

FOREIGN = {
    "sentencepiece's defaults": {},
    "bpe with other special pieces": {
        "model_type": "bpe",
        **{"unk_id": 3, "pad_id": 0, "bos_id": -1, "eos_id": 1, "eos_piece": "[END]"},
        **{"control_symbols": "<mask>", "user_defined_symbols": "Hund,ß"},
    },
    "lower-casing": {"normalization_rule_name": "nmt_nfkc_cf", "eos_id": -1, "byte_fallback": True},
    "pieces across words": {
        **{"model_type": "bpe", "split_by_whitespace": False},
        **{"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
    },
    "no first space": {"add_dummy_prefix": False},
    "spaces as suffixes": {"treat_whitespace_as_suffix": True},
    "characters": {"model_type": "char"},
}
LINES = [*demo_lines("test.de")[:30], "Der  Hund ﬁndet ＤＥＮ Ball.", ""]


@functools.cache
def foreign_model(kind="sentencepiece's defaults", languages=("en", "de"), **more):
    model, lines = (
        io.BytesIO(),
        [x for each in languages for x in demo_lines(f"train.{each}")[:300]],
    )
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        **{"vocab_size": 350, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2},
        **FOREIGN[kind] | more,
    )
    return model.getvalue()


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_given_model_cuts_as_sentencepiece_does(tmp_path, kind):
    (tmp_path / "m").write_bytes(foreign_model(kind))
    theirs = sentencepiece.SentencePieceProcessor(model_proto=foreign_model(kind))
    ours = adopt_subwords(tmp_path / "m", ["<BT>"], ["de"])
    lines = [line for line in LINES if theirs.unk_id() not in theirs.encode(line)]
    assert len(lines) > 25
    encoded = ours.encode(lines)
    assert list(map(ours.pieces, encoded)) == theirs.encode(lines, out_type=str)
    ((ids, ends),) = ours.encode_blocks([lines])
    assert [Sentences(ids, [0, *ends])[n] for n in range(len(lines))] == encoded
    assert (ours.pad_id, ours.unk_id, ours.start_id, ours.eos_id) == (0, 1, 2, 3)
    assert ours.tags == ["<BT>"] and list(ours.language_ids) == ["de"]
    assert ours.decode(ours.encode(["<BT> der ☃"])[0]).strip() == "<BT> der ☃"
    sampled = ours.resegment(encoded, 0.3, seed=1)
    assert [ours.decode(each).strip() for each in sampled] == [
        text.strip() for text in theirs.decode(theirs.encode(lines))
    ]
    assert (sampled != encoded) == ours.can_resegment


def test_a_model_that_nmt_learned_keeps_its_hash(tmp_path):
    learned = learn_subwords(
        demo_lines("train.de")[:300], SubwordConfig(400, tags=["<bt>"]), ["de"]
    )
    (tmp_path / "m").write_bytes(*learned.files().values())
    assert adopt_subwords(tmp_path / "m", ["<bt>"], ["de"]).hash == learned.hash


def test_a_given_model_loses_the_paths_of_its_training(tmp_path):
    write_lines(tmp_path / "secret.txt", demo_lines("train.de")[:100])
    options = {"vocab_size": 100, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        input=tmp_path / "secret.txt", model_prefix=tmp_path / "secret", **options
    )
    assert b"secret" in (tmp_path / "secret.model").read_bytes()
    (stored,) = adopt_subwords(tmp_path / "secret.model", []).files().values()
    assert b"secret" not in stored


def with_marks(line):
    return " ".join(f"{word[:3]}@@ {word[3:]}" if word[4:] else word for word in line.split())


def with_space_marks(line):
    return " ".join(f"▁{word[:3]} {word[3:]}".strip() for word in line.split())


def prepare(nmt, cut=str, pairs=150):
    write_demo(nmt.root / "raw", train=pairs, valid=8, test=8)
    for path in (nmt.root / "raw").iterdir():
        write_lines(path, list(map(cut, read_lines(path))))
    for name, languages in {"both": ("en", "de"), "en": ("en",), "de": ("de",)}.items():
        model = foreign_model("bpe with other special pieces", languages)
        (nmt.root / f"{name}.model").write_bytes(model)
    return nmt("prepare x -s en -t de --train raw/train --valid raw/valid --test raw/test").stderr


def case(settings, tying, cut=str, is_slow=True):
    marks = [pytest.mark.slow] if is_slow else []
    return pytest.param(settings, tying, cut, id=f"{settings} {cut.__name__}", marks=marks)


KINDS = [
    case("subwords.model=both.model", "all"),
    case("subwords.source_model=en.model subwords.target_model=de.model", "target"),
    case("subwords.target_model=de.model subwords.vocab_size=400", "target", is_slow=False),
    case("subwords.joint=false subwords.vocab_size=400", "target"),
    case("subwords.algorithm=char", "all"),
    case("subwords.algorithm=none", "all", with_marks, is_slow=False),
    case("subwords.algorithm=none subwords.joint=false", "target", with_space_marks),
    case("subwords.algorithm=none", "all"),
]


@pytest.mark.parametrize(("settings", "tying", "cut"), KINDS)
def test_a_run_continues_without_the_given_files_and_its_model_stands_alone(
    nmt, settings, tying, cut
):
    prepare(nmt, cut)
    train = f"train --run r {MICRO} {settings} search.max_len_a=0 search.max_len_b=6"
    nmt(f"{train} train.max_steps=2")
    for path in nmt.root.glob("*.model"):
        path.unlink()
    assert "Continuing" in nmt(f"{train} train.max_steps=3").stderr
    nmt("average")
    expected = nmt("generate --split test").stdout.splitlines()
    alone = shutil.copytree(nmt.run("r") / "average", nmt.root / "alone")
    for folder in ("runs", "data"):
        shutil.rmtree(nmt.root / folder)
    assert ModelFolder(alone).config.architecture.tie_embeddings == tying
    assert str(nmt.root).encode() not in b"".join(snapshot(alone).values())
    sources = list(read_lines(nmt.root / "raw/test.en"))
    assert Translator.load(alone).translate(sources, split_sentences=False) == expected
    assert len(expected) == 8 and not {"@", "▁"} & set("".join(expected))


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "tying", "cut"), KINDS)
def test_a_model_learns_is_scored_on_words_and_is_exported(nmt, settings, tying, cut):
    prepare(nmt, cut, pairs=3000)
    updates, tokens = (500, 900) if "char" in settings else (200, 400)
    steps = f"train.max_steps={updates} train.tokens_per_update={tokens}"
    shape = "model.encoder_layers=1 model.decoder_layers=1 model.d_model=48 model.d_ff=96"
    nmt(f"train --run r recipe=fast {shape} {steps} {settings} train.precision=float32")
    output = nmt("generate --split valid --beam 1").stdout.splitlines()
    chrf = sacrebleu.corpus_chrf(output, [demo_lines("valid.de")[:8]]).score
    assert chrf > 20
    assert nmt.log("r")[-1]["valid_chrf"] == pytest.approx(chrf)
    bleu = sacrebleu.corpus_bleu(output, [demo_lines("valid.de")[:8]]).score
    assert nmt.log("r")[-1]["valid_bleu"] == pytest.approx(bleu)
    assert "Warning" not in nmt("score --run r --split valid").stderr
    alone = shutil.copytree(nmt.run("r") / "last", nmt.root / "alone")
    question = {"q": cut(demo_lines("valid.en")[0]), "source": "en", "target": "de"}
    with serve(model=alone, port=0) as server:
        answer = httpx.post(f"{server.url}/translate", json=question, trust_env=False, timeout=60)
    assert [answer.json()["translatedText"]] == Translator.load(alone).translate([question["q"]])
    for format in ("ctranslate2", "transformers"):
        pytest.importorskip(format)
        assert "Checked at" in nmt(f"export --run r --format {format} -o {format}").stderr


def test_the_corpus_keeps_a_given_model_and_follows_its_changes(nmt):
    prepare(nmt)
    nmt("bpe subwords.model=both.model")
    (nmt.root / "both.model").write_bytes(foreign_model())
    assert "Taking the subwords of" in nmt("bpe").stderr
    assert len(list((nmt.root / "data/x").glob("*/sentencepiece.model"))) == 2
    (nmt.root / "both.model").unlink()
    message = nmt("binarize").stderr
    assert "both.model is gone" in message and "pieces." in message and "Taking" not in message
    assert "has no effect" in nmt("bpe --vocab-size 500").stderr
    assert "Learning" in nmt("bpe subwords.model=null").stderr


def test_the_reverse_of_a_corpus_swaps_the_given_models(nmt):
    prepare(nmt)
    nmt("bpe subwords.source_model=en.model subwords.target_model=de.model")
    nmt("prepare --reverse")
    settings = json.loads((nmt.root / "data/x-reversed/settings.json").read_text())["settings"]
    assert settings["subwords.source_model"] == str(nmt.root / "de.model")


def test_what_cannot_be_used_is_refused(nmt):
    prepare(nmt)
    (nmt.root / "words.model").write_bytes(foreign_model(model_type="word"))
    (nmt.root / "empty.model").touch()
    assert "does not exist" in nmt.fails("bpe subwords.model=absent.model")
    assert "is not a file" in nmt.fails("bpe subwords.model=raw")
    assert "subwords.algorithm=none" in nmt.fails("bpe subwords.model=words.model")
    for name in ("raw/train.en", "empty.model"):
        assert "is no SentencePiece model" in nmt.fails(f"bpe subwords.model={name}")
    # Both sides have as many pieces here, so the embeddings' shapes would allow the tying.
    apart = "subwords.joint=false subwords.vocab_size=350 model.tie_embeddings=all"
    assert "needs a joint vocabulary" in nmt.fails(f"train {MICRO} {apart}")


def test_a_model_for_another_script_and_words_left_out_are_warned_of(nmt):
    prepare(nmt, lambda line: line.replace("e", "ж"))
    assert "of the tokens are bytes" in nmt("bpe subwords.model=both.model").stderr
    words = "bpe subwords.model=null subwords.algorithm=none"
    assert "<unk>" not in nmt(words).stderr
    assert "rarest of the text's" in nmt(f"{words} --vocab-size 50").stderr


def test_cut_text_is_pointed_to_its_setting_and_keeps_its_pieces(nmt):
    assert "subwords.algorithm=none" in prepare(nmt, lambda line: f"{with_marks(line)} </s>")
    nmt("binarize subwords.algorithm=none")
    (folder,) = (nmt.root / "data/x").glob("*/tokens-*")
    pieces = json.loads((folder.parent / "pieces.json").read_text("utf-8"))["pieces"]
    stored = Sentences.open(folder / "train.target", "<u2", 150)
    expected = with_marks(next(iter(read_lines(nmt.root / "raw/train.de"))).replace("@@ ", ""))
    assert [pieces[index] for index in stored[0]] == [*expected.split()[:-1], "<unk>"]


def test_the_users_choices_beat_what_follows_from_the_vocabulary(nmt):
    prepare(nmt)

    def config(settings):
        shown = yaml.safe_load(nmt(f"train --print-config {settings}").stdout)
        return shown["model"]["tie_embeddings"], shown["train"]["max_length"]

    assert config("subwords.algorithm=char subwords.joint=false") == ("target", 1000)
    assert config("subwords.algorithm=char train.max_length=300") == ("all", 300)
    (nmt.root / "letters.model").write_bytes(foreign_model("characters"))
    assert config("subwords.model=letters.model") == ("all", 1000)
    nmt("bpe subwords.model=letters.model")
    (nmt.root / "letters.model").unlink()
    assert config("subwords.model=letters.model") == ("all", 1000)
    assert config("subwords.model=both.model") == ("all", 256)


@pytest.mark.parametrize("option", ["--init-from", "--vocabulary-from"])
@pytest.mark.parametrize(
    ("settings", "cut", "expected"),
    [
        ("subwords.algorithm=char subwords.joint=false", str, ("target", 1000, 4, False, None)),
        ("subwords.algorithm=none", with_marks, ("all", 256, 1, True, False)),
    ],
)
def test_the_same_follows_from_another_models_vocabulary(nmt, option, settings, cut, expected):
    prepare(nmt, cut)
    nmt(f"train --run a {MICRO} train.max_steps=1 search.max_len_b=1 {settings}")
    shown = yaml.safe_load(nmt(f"train --run b --print-config {option} runs/a/last").stdout)
    keys = "model.tie_embeddings train.max_length search.max_len_a score.remove_bpe"
    paths = (key.split(".") for key in f"{keys} search.split_sentences".split())
    assert tuple(shown[section][key] for section, key in paths) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    ["subwords.model=m", "subwords.joint=false subwords.vocab_size=420", "subwords.algorithm=none"],
)
@pytest.mark.parametrize("placement", ["source_tag", "both_sides"])
def test_a_multilingual_model_gets_its_language_tokens(nmt, settings, placement):
    write_three(nmt.root / "raw", train=200, valid=4, test=4)
    (nmt.root / "m").write_bytes(foreign_model())
    nmt(f"prepare x -s en -t de,fr {FILES} {settings}")
    short = "train.max_steps=2 search.max_len_b=2"
    nmt(f"train --run r {MICRO} {short} train.language_tokens={placement}")
    for side in ModelFolder(nmt.run("r") / "last").vocabulary:
        assert list(side.language_ids) == ["en", "de", "fr"]
    assert len(nmt("generate -t fr --split test").stdout.splitlines()) == 4


@pytest.mark.parametrize(
    "settings",
    [
        "subwords.vocab_size=400",
        pytest.param("subwords.model=both.model", marks=pytest.mark.slow),
        pytest.param("subwords.algorithm=none", marks=pytest.mark.slow),
    ],
)
def test_several_processes_write_the_same_token_files(nmt, monkeypatch, settings):
    prepare(nmt)
    nmt(f"binarize {settings}")
    (folder,) = (nmt.root / "data/x").glob("*/tokens-*")
    alone = snapshot(folder)
    shutil.rmtree(folder)
    monkeypatch.setattr("nmt.text.lines.BLOCK_BYTES", 500)
    # Only the training targets are this large.
    monkeypatch.setattr(binarize, "BYTES_FOR_PROCESSES", (nmt.root / "raw/train.de").stat().st_size)
    monkeypatch.setattr(binarize, "usable_cores", lambda: 2)
    nmt("binarize")
    assert snapshot(folder) == alone


@pytest.mark.slow
def test_an_imported_tokenizer_that_has_been_used_works_in_other_processes():
    pieces = sentencepiece.SentencePieceProcessor(model_proto=foreign_model())
    table = PieceTable(pieces.id_to_piece(list(range(len(pieces)))), "sentencepiece", 0, 0, 1, 2)
    tokenizer, blocks = ImportedTokenizer(table, foreign_model()), [LINES[:9], LINES[9:]]
    alone, shared = (list(tokenizer.encode_blocks(blocks, count)) for count in (1, 2))
    assert [ids.tolist() for ids, _ in alone] == [ids.tolist() for ids, _ in shared]
