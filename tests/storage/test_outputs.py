"""nmt replaces only what it wrote, and never an input, a model or a prepared corpus."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nmt import NmtError
from nmt.storage.files import remove_leftovers
from nmt.storage.outputs import check_output, check_output_folder, output_file, output_folder
from tests.helpers import MICRO, ROOT, snapshot, write_lines

BEST, LAST = "runs/mine/best", "runs/mine/last"
SENTENCE = "'The dog sees a ball.' --layer 1 --head 1"


@pytest.mark.parametrize(
    ("command", "folder"),
    [
        (f"average {BEST} {LAST} -o avg", "avg"),
        ("average --run mine --last {n}", "runs/mine/average"),
    ],
)
def test_an_average_is_replaced_and_what_was_put_beside_it_stays(trained, command, folder):
    trained(command.format(n=2))
    before = (trained.root / folder / "model.safetensors").stat().st_ino
    write_lines(trained.root / folder / "notes.txt", ["mine"])
    write_lines(trained.root / folder / "export/model.bin", ["mine too"])
    trained(command.format(n=3))
    assert (trained.root / folder / "model.safetensors").stat().st_ino != before
    assert (trained.root / folder / "notes.txt").read_text() == "mine\n"
    assert (trained.root / folder / "export/model.bin").read_text() == "mine too\n"


def test_the_inputs_of_an_average_may_lie_in_its_folder(trained):
    for folder in ("avg", "avg/a", "avg/b"):
        trained(f"average {BEST} {LAST} -o {folder}")
    inputs = snapshot(trained.root / "avg/a"), snapshot(trained.root / "avg/b")
    trained("average avg/a avg/b -o avg")
    assert (snapshot(trained.root / "avg/a"), snapshot(trained.root / "avg/b")) == inputs
    assert "one of the inputs" in trained.fails("average avg avg/a -o avg")
    assert "not an average" in trained.fails(f"average avg/a avg/b -o {BEST}")


@pytest.mark.parametrize(
    "output",
    [
        *(f"{BEST}/{name}" for name in ("config.json", "model.safetensors", "sentencepiece.model")),
        *("data/demo/test.de", "data/demo/corpus.json", "data/demo/*/tokens-*/train.source.bin"),
        "runs/mine/sentences.bin",
        *("runs/mine/config.yaml", "runs/mine/checkpoints/*/trainer.safetensors"),
        *("raw/test.en", "link.en", "hard.en", "to-model"),
    ],
)
def test_no_file_that_matters_is_an_output(trained, output):
    (trained.root / "link.en").symlink_to("raw/test.en")
    (trained.root / "hard.en").hardlink_to(trained.root / "raw/test.en")
    (trained.root / "to-model").symlink_to(f"{BEST}/config.json")
    path, before = next(trained.root.glob(output)), snapshot(trained.root)
    for command in (
        f"generate --model {LAST} -i raw/test.en -o {path}",
        f"score --hyp raw/test.en --ref raw/test.de --report {path}",
    ):
        assert "would overwrite" in trained.fails(command)
    assert snapshot(trained.root) == before


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3", "multilingual-3", "lora-3"])
def test_every_file_of_a_stored_corpus_or_run_is_refused(name, tmp_path):
    root = shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / name)
    write_lines(root / "data/old/teacher/0123/held-out/test.de", ["Ein Hund"])
    files = [
        path for part in ("data", "runs") for path in (root / part).rglob("*") if path.is_file()
    ]
    assert len(files) > 20
    for path in files:
        with pytest.raises(NmtError, match="would overwrite a part of the"):
            check_output(path, [])
    with pytest.raises(NmtError, match="would overwrite a part of the prepared corpus"):
        check_output_folder(root / "data/old/teacher/0123")
    for own in (
        "data/old/test.hyp.de",
        "data/old/mine/test.de",
        "runs/old/translations/test.b9.de",
    ):
        write_lines(root / own, ["The user's own file may lie here, and be replaced."])
        check_output(root / own, [])


@pytest.mark.parametrize("output", ["raw/train.de", "raw/valid.de", "de.po", "notes.md"])
def test_generate_spares_a_corpus_s_originals_and_documents(trained, output):
    for name in ("de.po", "notes.md"):
        write_lines(trained.root / name, ["Somebody wrote this."])
    before = snapshot(trained.root)
    assert "would overwrite" in trained.fails(f"generate -i raw/test.en -o {output}")
    assert snapshot(trained.root) == before


def test_generate_replaces_its_own_output_though_a_corpus_was_made_of_it(trained):
    write_lines(trained.root / "mono.en", ["The dog sees the ball.", "The cat sees the house."])
    trained("generate --run mine -i mono.en -o mono.de")
    trained("prepare bt -s en -t de --train mono")
    write_lines(trained.root / "mono.en", ["The dog sees the ball."])
    trained("generate --run mine -i mono.en -o mono.de")
    assert (trained.root / "mono.de").read_text() == "Der Hund sieht den Ball.\n"


def test_a_split_is_refused_though_it_or_its_manifest_is_damaged(trained):
    corpus = shutil.copytree(
        ROOT / "tests/fixtures/multilingual-3/data/old", trained.root / "data/three"
    )
    (corpus / "test.fr").unlink()
    for name in ("test.de", "test.fr", "train.de.lines", "train.en-de.pairs"):
        before = snapshot(corpus)
        assert "would overwrite" in trained.fails(f"generate -i raw/test.en -o data/three/{name}")
        assert snapshot(corpus) == before
    (corpus / "corpus.json").write_text("{")
    assert "would overwrite" in trained.fails("generate -i raw/test.en -o data/three/test.de")


@pytest.mark.parametrize("output", ["raw/test.en/out", "loop/out", f"new/{'x' * 300}/out"])
def test_an_impossible_output_is_refused_before_the_work(trained, output):
    (trained.root / "loop").symlink_to("loop")
    write_lines(trained.root / "a.txt", ["The dog sleeps."])
    for command in (
        f"generate -i raw/valid.en -o {output}",
        f"translate a.txt -o {output}",
        f"translate a.txt -o b.txt --review {output}.csv",
        f"average {BEST} {LAST} -o {output}",
    ):
        errors = trained.fails(command)
        assert "Translating" not in errors and "Averaging" not in errors
        assert output in errors.partition("Error: ")[2]
    assert not any((trained.root / name).exists() for name in ("new", "b.txt"))


def test_a_read_only_folder_is_refused():
    """Root may write anywhere, so the child gives up that right once it has loaded the code."""
    checks = (
        "import os, pathlib, nmt, nmt.storage.outputs as out\n"
        "out.check_output(pathlib.Path('free/out'), [])\n"
        "if os.getuid() == 0: os.setuid(65534)\n"
        "for name in ('free/new/out', 'locked/out', 'locked/new/out', 'locked/writable'):\n"
        "    check = out.check_output if name != 'locked/out' else out.check_output_folder\n"
        "    try: check(pathlib.Path(name), []); print(name, 'is fine')\n"
        "    except nmt.NmtError as error: print(str(error).partition(':')[0])"
    )
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are private.
        root = Path(name)
        write_lines(root / "locked/writable", ["old"])
        (root / "free").mkdir()
        for path, mode in {
            ".": 0o755,
            "free": 0o777,
            "locked/writable": 0o666,
            "locked": 0o555,
        }.items():
            (root / path).chmod(mode)
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        shown = subprocess.check_output([sys.executable, "-c", checks], cwd=root, env=environment)
        assert not list((root / "free").iterdir())
    assert shown.decode().splitlines() == [
        "free/new/out is fine",
        *(f"locked/{each} cannot be written" for each in ("out", "new/out", "writable")),
    ]


def test_a_redirected_input_is_an_input_too(trained):
    before = (trained.root / "raw/test.en").read_bytes()
    with (trained.root / "raw/test.en").open("rb") as stdin:
        errors = trained.fails("generate -i - -o raw/test.en", stdin)
    assert "would overwrite one of the inputs" in errors
    assert (trained.root / "raw/test.en").read_bytes() == before


def test_an_edited_prepared_file_is_noticed_and_kept(toy):
    path = toy.root / "data/toy/test.de"
    prepared, edited = path.read_bytes(), path.read_bytes().upper()
    path.write_bytes(edited)
    assert "data/toy/test.de has changed" in toy.fails("binarize")
    assert "test.de.edited" in toy("prepare toy").stderr
    assert path.read_bytes() == prepared
    assert path.with_name("test.de.edited").read_bytes() == edited


def test_attention_replaces_its_own_pictures_only(trained):
    focus = trained.root / "paper/focus.png"
    write_lines(focus, ["mine"])
    for _ in range(2):
        trained(f"attention {SENTENCE} -o paper")
    assert "focus.png is not as nmt wrote it" in trained.fails(
        f"attention {SENTENCE} --focus dog -o paper"
    )
    assert focus.read_text() == "mine\n"
    focus.unlink()
    trained(f"attention {SENTENCE} --focus dog -o paper")
    trained(f"attention {SENTENCE} --kind cross -o paper")
    assert {path.name for path in focus.parent.iterdir()} == {"attention.html", "cross.png"}


@pytest.mark.parametrize("source", ["-i raw/test.en", "-i -", "--split test"])
def test_an_output_keeps_its_mode_and_a_link_is_followed(trained, source):
    real = trained.root / "private.de"
    write_lines(real, ["old"])
    real.chmod(0o600)
    (trained.root / "link.de").symlink_to(real)
    trained(f"generate {source} -o link.de", "The dog sleeps.")
    assert (trained.root / "link.de").is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600 and real.read_text() != "old\n"


def test_an_output_folder_may_be_a_link_or_the_current_one(trained):
    models = f"{trained.root / BEST} {trained.root / LAST}"
    for name in ("real", "here"):
        (trained.root / name).mkdir()
    (trained.root / "link").symlink_to("real")
    for _ in range(2):
        trained(f"average {models} -o link")
        type(trained)(trained.root / "here")(f"average {models} -o .")
    assert (trained.root / "link").is_symlink()
    assert snapshot(trained.root / "real") == snapshot(trained.root / "here") != {}
    assert "not an average" in trained.fails(f"average {models} -o .")
    assert "exists already" in trained.fails(f"export --model {BEST} --format ctranslate2 -o .")


def test_what_a_killed_command_left_is_removed_but_not_what_a_live_one_has(trained):
    dies = (
        "import os, pathlib; from nmt.storage.outputs import output_folder\n"
        "with output_folder(pathlib.Path('avg')) as staging:\n"
        "    (staging / 'half').write_text('x'); os.kill(os.getpid(), 9)"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    killed = subprocess.run([sys.executable, "-c", dies], cwd=trained.root, env=environment)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(trained.root.glob(".*.tmp"))) == 1
    with output_folder(trained.root / "other") as live:
        trained(f"average {BEST} {LAST} -o avg")
        assert list(trained.root.glob(".*.tmp")) == [live.parent]
    assert not list(trained.root.glob(".*.tmp"))


def test_cleaning_up_spares_a_live_output_and_other_programs_files(tmp_path):
    theirs = tmp_path / ".notes.0123abcd.tmp"
    theirs.write_text("Another program is writing this.")
    with output_file(tmp_path / "out", []) as stream:
        assert theirs.exists()
        remove_leftovers(tmp_path)  # A run does this in its own folder when it starts.
        stream.write(b"whole")
    assert snapshot(tmp_path) == {"out": b"whole"}


def test_training_spares_the_users_files_in_a_run(toy):
    write_lines(toy.run("taken") / "config.yaml", ["my: notes"])
    assert "would overwrite your" in toy.fails(f"train --run taken {MICRO}")
    command = f"train --run a {MICRO} train.save_every=1 train.keep_last=1 search.max_len_b=1"
    toy(f"{command} train.max_steps=2")
    write_lines(toy.run("a") / "checkpoints/step-0000001/notes.txt", ["mine"])
    toy(f"{command} train.max_steps=6")
    assert 1 in toy.checkpoints("a") and 3 not in toy.checkpoints("a")
    assert json.loads((toy.run("a") / "run.json").read_text())["finished"]
