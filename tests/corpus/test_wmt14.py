"""These tests run the real presets on look-alike archives."""

import json
import shutil

import pytest

from nmt.config.presets import PresetLibrary
from nmt.config.settings import Config
from nmt.config.validation import settings_of
from nmt.errors import NmtError
from nmt.formats import aligned
from nmt.formats.reader import TextFile
from nmt.runtime import processes
from reproduce.stand_ins import pack, wmt14_files, write_wmt14_preset
from tests.corpus.server import serving
from tests.helpers import demo_lines, snapshot, write_demo

FILES = wmt14_files()


def prepare(cli, pair, mirror):
    write_wmt14_preset(cli.root / "conf", f"wmt14-{pair}", FILES)
    return f"prepare smoke-wmt14-{pair} --config-dir conf --mirror {mirror}"


def mirror_folder(cli, keep):
    (cli.root / "mirror").mkdir()
    for name in filter(keep, FILES):
        (cli.root / "mirror" / name).write_bytes(FILES[name])
    return "mirror"


def pairs_in(cli, pair, split):
    files = (
        cli.root / f"data/smoke-wmt14-{pair}/{split}.{lang}" for lang in sorted(pair.split("-"))
    )
    sides = [path.read_bytes().decode().split("\n")[:-1] for path in files]
    return list(zip(*(sides if "fr" in pair else sides[::-1]), strict=True))


@pytest.mark.parametrize(
    ("pair", "inputs"),
    [
        ("en-de", 3),
        ("fr-en", 5),
        pytest.param("de-en", 3, marks=pytest.mark.slow),
        pytest.param("en-fr", 5, marks=pytest.mark.slow),
    ],
)
def test_from_a_server_that_drops_ignores_range_and_lies(nmt, pair, inputs):
    faults = ["drop", "ignore range", "wrong bytes", "drop", "drop", None, "busy"]
    with serving(FILES, faults) as server:
        nmt(prepare(nmt, pair, server.url))
    assert not server.faults
    english, other = demo_lines("train.en"), demo_lines("train.de")
    expected = [
        (english[line], other[line].replace(" ", "\r", line % 300 == 30))
        for line in range(300 * inputs)
        if line % 300 not in (10, 20, 40)
    ]
    assert pairs_in(nmt, pair, "train") == expected
    assert pairs_in(nmt, pair, "valid")[3] == (demo_lines("valid.en")[3], demo_lines("valid.de")[3])
    test = pairs_in(nmt, pair, "test")
    assert len(test) == 20 and test[0] == ("AT&T <3 R&D",) * 2


def test_zips_stand_in_for_the_tars(nmt):
    nmt(prepare(nmt, "en-fr", mirror_folder(nmt, lambda name: not name.endswith(".zip"))))
    from_tars = pairs_in(nmt, "en-fr", "train")
    shutil.rmtree(nmt.root / "data")
    with serving({n: d for n, d in FILES.items() if n.endswith((".zip", "full.tgz"))}) as server:
        nmt(prepare(nmt, "en-fr", server.url))
    assert pairs_in(nmt, "en-fr", "train") == from_tars


def test_missing_archives_are_listed_with_their_real_addresses(nmt):
    message = nmt.fails(prepare(nmt, "en-de", mirror_folder(nmt, lambda name: False)))
    assert "--mirror" in message and ".zip\n" not in message
    for part in ("statmt.org/wmt13/training-parallel-commoncrawl.tgz", "wmt14/test-full.tgz"):
        assert part in message


def test_free_disk_is_checked_before_anything_is_fetched(nmt):
    with serving(FILES) as server:
        message = nmt.fails(f"{prepare(nmt, 'en-de', server.url)} corpus.text_gb=1e9")
    assert "GB is free" in message and not server.requests


def test_an_interrupted_preparation_continues(nmt, monkeypatch):
    command = prepare(nmt, "en-fr", mirror_folder(nmt, bool))
    nmt(command)
    whole = snapshot(nmt.root / "data")
    shutil.rmtree(nmt.root / "data")
    blocks, started = aligned.AlignedFiles.blocks, []

    def interrupted_once(self, reporter):
        started.append(self.files[0].name)
        yield from blocks(self, reporter)
        if "undoc" in started[-1] and started.count(started[-1]) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(aligned.AlignedFiles, "blocks", interrupted_once)
    nmt.fails(command)
    assert "Continuing after 3 of 5 inputs" in nmt(command).stderr
    assert len(started) == 7 + 1
    assert snapshot(nmt.root / "data") == whole


def test_several_cores_give_the_same_corpus(nmt, monkeypatch):
    write_demo(nmt.root, train=900)
    command = "-s en -t de --train train cleaning.max_words=9"
    nmt(f"prepare one {command}")
    monkeypatch.setattr(aligned, "BLOCK_PAIRS", 20)
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    nmt(f"prepare many {command}")
    one, many = (snapshot(nmt.root / "data" / name) for name in ("one", "many"))
    assert json.loads(one["report.json"])["dropped"]["too_long"]["count"] > 100
    assert all(one[name] == many[name] for name in ("train.de", "test.en", "dropped.jsonl"))


@pytest.mark.parametrize("name", ["a.tgz", "a.tar", "a.zip"])
def test_members_are_read_in_place_and_faults_named(tmp_path, name):
    path, data = tmp_path / name, pack(name, {"../outside": b"x\n", "./b/c": b"line\n" * 9000})
    path.write_bytes(data)
    assert len(list(TextFile(path, "b/c").lines())) == 9000
    assert not (tmp_path.parent / "outside").exists()
    with pytest.raises(NmtError, match="has no member b/d"):
        list(TextFile(path, "b/d").lines())
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(NmtError, match="not a whole archive"):
        list(TextFile(path, "b/c").lines())


@pytest.mark.parametrize("pair", ["en-de", "de-en", "en-fr", "fr-en"])
def test_every_cleaning_and_subword_setting_is_pinned(pair):
    preset = PresetLibrary([]).load("corpus", f"wmt14-{pair}").composed.values
    pinned = {key for key in settings_of(Config) if key.startswith(("cleaning.", "subwords."))}
    assert pinned - set(preset) == {"cleaning.parts"}  # With no filters, that has no keys.
