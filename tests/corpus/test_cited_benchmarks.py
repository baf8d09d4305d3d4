"""IWSLT14 and KFTT: the real presets on look-alike archives, and on the public data."""

import hashlib
import lzma
import shutil
import subprocess

import pytest
import yaml

import nmt as nmt_package
from nmt.corpus.iwslt14 import TEST_SETS
from nmt.text.lines import encode_lines, read_lines
from reproduce.stand_ins import pack
from tests.corpus.common import DEMO
from tests.corpus.server import serving
from tests.helpers import MICRO, demo_lines, write_lines

KFTT = "kftt-data-1.0.tar.gz"


def write_preset(cli, real, archive, checksum):
    preset = {"defaults": [real, "_self_"], "corpus": {"downloads": {archive: checksum}}}
    write_lines(cli.root / "conf/corpus/x.yaml", [yaml.safe_dump(preset)])


def lines_of(cli, name, corpus="x"):
    return list(read_lines(cli.root / "data" / corpus / name))


def iwslt14_members():
    """The talk has 50 pairs within the limits, and after its fifth three pairs outside them."""
    members = {}
    for language in ("de", "en"):
        spoken = [f"Line {number}." for number in range(3, 51)]
        outside = ["a b" if language == "de" else "a b c d", "a " * 176, ""]
        spoken[3:3] = outside
        talk = ["<url>http://a</url>", "<keywords>a</keywords>", "<talkid>1</talkid>"]
        talk += ["<title>A Title</title>", '<description>It’s "so".</description>', *spoken]
        members[f"de-en/train.tags.de-en.{language}"] = encode_lines(talk)
        for name in TEST_SETS:
            segments = [
                f'<seg id="1"> {name[-4:]} </seg>',
                '<seg id="2"> It’s R&amp;D, U.S. </seg>',
            ]
            xml = ["<mteval>", "<title>No</title>", *segments, "</mteval>"]
            members[f"de-en/IWSLT14.{name}.de-en.{language}.xml"] = encode_lines(xml)
    return members


def test_iwslt14_from_a_server_is_prepared_as_fairseq_does(nmt):
    archive = pack("de-en.tgz", iwslt14_members())
    blob_id = subprocess.check_output(
        ["git", "hash-object", "--stdin"], input=archive, cwd=nmt.root
    )
    write_preset(nmt, "iwslt14-de-en", "de-en.tgz", {"checksum": blob_id.decode().strip()})
    write_lines(nmt.root / "mine.tsv", ["Ein Hund.\tA dog."])
    with serving({"de-en.tgz": archive}, ["drop"]) as server:
        command = f"prepare x --config-dir conf --mirror {server.url} --test mine=mine.tsv"
        message = nmt(command).stderr
    assert "looks tokenised" not in message and "is the training text" not in message
    assert lines_of(nmt, "valid.en") == ["line 23 .", "line 46 ."]
    train = lines_of(nmt, "train.en")
    assert train[:2] == ["a title", "it ’ s &quot; so &quot; ."]
    assert train[2:] == [f"line {number} ." for number in range(3, 51) if number % 23]
    test = lines_of(nmt, "test.en")
    assert test[::2] == ["2010", "2012", "2010", "2011", "2012"]
    assert test[1] == "it &apos;s r &amp; amp ; d , u.s ."
    assert lines_of(nmt, "mine.en") == ["a dog ."]


def test_iwslt14s_test_set_is_fairseqs(nmt, public_data):
    folder = public_data / "iwslt14-de-en"
    assert "only the test set" in nmt(f"prepare iwslt14-de-en --mirror {folder}").stderr
    for language in ("de", "en"):
        ours = (nmt.root / f"data/iwslt14-de-en/test.{language}").read_bytes()
        assert ours == lzma.decompress((folder / f"test.tok.{language}.xz").read_bytes())
    assert len(ours.split()) == 131_156


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["iwslt", "bi_simcut"])
def test_iwslt14s_recipes_train_and_are_scored_on_tokens(nmt, recipe):
    for name, text in iwslt14_members().items():
        write_lines(nmt.root / "mirror" / name, text.decode().splitlines())
    nmt("prepare iwslt14-de-en --mirror mirror")
    message = nmt(f"train --run r recipe={recipe} {MICRO} train.max_epochs=4 search.max_len_b=3")
    is_bi_simcut = recipe == "bi_simcut"
    assert ("both ways" in message.stderr) == ("kl" in nmt.log("r")[-1]) == is_bi_simcut
    scored = nmt("score --run r")
    assert "tok:none" in scored.stdout and "tokenised" not in scored.stderr


def kftt_members():
    """The training text has a duplicate, a copy, a test sentence and a pair of odd lengths."""
    odd = [DEMO[0], ("Kyoto", "Kyoto"), ("a " * 300, "b"), (demo_lines("test.en")[0], "c")]
    splits = {"train": list(zip(*DEMO[:200], *odd, strict=True))}
    for theirs, ours in (("dev", "valid"), ("test", "test")):
        splits[theirs] = [demo_lines(f"{ours}.{language}")[:10] for language in ("en", "de")]
    return {
        f"kftt-data-1.0/data/orig/kyoto-{split}.{language}": encode_lines(map(str.strip, lines))
        for split, sides in splits.items()
        for language, lines in zip(("en", "ja"), sides, strict=True)
    }


def write_kftt(folder):
    """Lay the files out under their short names."""
    for name, text in kftt_members().items():
        write_lines(folder / name.rpartition("kyoto-")[2], text.decode().splitlines())


@pytest.mark.parametrize("real", ["kftt-en-ja", "kftt-ja-en"])
def test_kftt_from_a_server_keeps_its_training_set(nmt, real):
    archive = pack("a.tgz", kftt_members())
    write_preset(nmt, real, KFTT, {"checksum": hashlib.sha256(archive).hexdigest()})
    with serving({KFTT: archive}) as server:
        nmt(f"prepare x --config-dir conf --mirror {server.url}")
    assert len(lines_of(nmt, "train.ja")) == 204
    assert lines_of(nmt, "valid.en") == demo_lines("valid.en")[:10]
    config = yaml.safe_load(nmt("train --print-config").stdout)
    assert config["subwords"]["vocab_size"] == 1000  # So few pairs get this from the table by size.
    assert config["score"]["metrics"][0] == ("char-bleu" if real == "kftt-en-ja" else "bleu")


def test_unpacked_files_serve_until_a_mirror_has_the_archive(nmt):
    archive = pack("a.tgz", kftt_members())
    write_preset(nmt, "kftt-en-ja", KFTT, {"checksum": hashlib.sha256(archive).hexdigest()})
    write_kftt(nmt.root / "loose")
    write_lines(nmt.root / "loose/dev.en", demo_lines("valid.en")[10:20])
    assert "taken as they are" in nmt("prepare x --config-dir conf --mirror loose").stderr
    (nmt.root / "packed").mkdir()
    assert "up to date" in nmt("prepare x --mirror packed").stderr
    shutil.rmtree(nmt.root / "loose")
    assert "using it as prepared" in nmt("bpe --mirror packed").stderr
    assert lines_of(nmt, "valid.en") == demo_lines("valid.en")[10:20]
    (nmt.root / "packed" / KFTT).write_bytes(archive)
    assert "taken as they are" not in nmt("prepare x --mirror packed").stderr
    assert lines_of(nmt, "valid.en") == demo_lines("valid.en")[:10]


@pytest.mark.parametrize(
    ("name", "archive"), [("kftt-en-ja", KFTT), ("iwslt14-de-en", "de-en.tgz")]
)
def test_a_mirror_of_another_corpus_is_not_taken_for_it(nmt, name, archive):
    for file in ("train.en", "train.de", "dev.en", "dev.de", "test.en", "test.de"):
        write_lines(nmt.root / "mirror" / file, ["a"])
    assert f"Could not get {archive}" in nmt.fails(f"prepare {name} --mirror mirror")


def test_the_published_kftt_output_gets_its_score(public_data):
    files = public_data / "kftt/witwicky.test.hyp", public_data / "kftt/test.ja.xz"
    (score,) = nmt_package.score(*files, metrics=["char-bleu"]).values()
    assert round(score.score, 2) == 40.25
