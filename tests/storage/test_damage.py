"""Whatever happens to a stored file, a command gives the right result or names that file."""

import errno
import json
import random
import shutil
import struct

import pytest

from nmt.storage import files
from tests.helpers import MICRO, ROOT, Cli, write_demo

COMMANDS = {
    "prepare": "prepare toy",
    "binarize": "binarize",
    "continue": "train --run a train.max_steps=5",
    "new run": f"train --run b {MICRO} train.max_steps=1 search.max_len_b=2",
    "fine-tune": "train --run c --init-from runs/a/best train.max_steps=1",
    "average": "average --last 2",
    "generate": "generate",
    "best": "generate --model runs/a/best -i raw/test.en",
    "score": "score --json",
}
MODELS = {"continue": "a/last", "new run": "b/last", "fine-tune": "c/last", "average": "a/average"}


def garbled(data, draw):
    start = draw.randrange(len(data))
    return data[:start] + draw.randbytes(16)[: len(data) - start] + data[start + 16 :]


DAMAGES = {
    "emptied": lambda data, draw: b"",
    "cut": lambda data, draw: data[: draw.randrange(len(data))],
    "zeroed": lambda data, draw: data[: len(data) // 2].ljust(len(data), b"\0"),
    "garbled": garbled,
}


def result_of(cli, name):
    """Return the command's outcome, and all that its user would go on to rely on."""
    outcome = cli.invoke(COMMANDS[name])
    if outcome.exit_code:
        return outcome, None
    if name in MODELS:
        return outcome, (cli.root / "runs" / MODELS[name] / "model.safetensors").read_bytes()
    made = {"prepare": "data/toy/*.??", "binarize": "data/toy/*/tokens-*/*.[bi][id][nx]"}
    paths = sorted(cli.root.glob(made[name])) if name in made else []
    return outcome, (outcome.stdout, [path.read_bytes() for path in paths])


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Make a workspace with every kind of stored file, and record each command's result in it."""
    cli = Cli(tmp_path_factory.mktemp("sound") / "w")
    write_demo(cli.root / "raw", train=60, valid=3, test=3)
    cli("prepare toy -s en -t de --train raw/train --valid raw/valid --test raw/test")
    cli("bpe --vocab-size 350")
    # With this schedule, a run that falls back on an earlier checkpoint ends the same.
    settings = "optim.schedule=inverse_sqrt train.save_every=2 search.max_len_b=2"
    cli(f"train --run a {MICRO} train.max_steps=4 {settings}")
    cli("average")
    cli("generate")
    results = {}
    for name in COMMANDS:
        copy = Cli(shutil.copytree(cli.root, cli.root.with_name(name)))
        results[name] = result_of(copy, name)[1]
        assert results[name]
    paths = [p for p in sorted(cli.root.rglob("*")) if p.is_file() and p.stat().st_size]
    stored = [p.relative_to(cli.root) for p in paths if not p.is_relative_to(cli.root / "raw")]
    return cli.root, stored, results


def check(sound, tmp_path, file, damage, command):
    root, _, results = sound
    cli = Cli(shutil.copytree(root, tmp_path / "w"))
    draw = random.Random(f"{file.name} {damage} {command}")
    (cli.root / file).write_bytes(DAMAGES[damage]((cli.root / file).read_bytes(), draw))
    outcome, result = result_of(cli, command)
    case = f"{file} {damage}, {command}: {outcome.stderr}"
    if outcome.exit_code:
        assert file.name in outcome.stderr.partition("Error: ")[2], case
    else:
        assert result == results[command], case
    shutil.rmtree(cli.root)


def test_each_kind_of_file_is_damaged_in_one_way(sound, tmp_path):
    draw = random.Random(0)
    for file in {file.name: file for file in sound[1]}.values():
        is_model = file.parts[0] == "runs"
        commands = ["score", "average", "continue"] if is_model else ["binarize", "new run"]
        check(sound, tmp_path, file, draw.choice(list(DAMAGES)), draw.choice(commands))


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("command", COMMANDS)
def test_each_file_is_damaged_in_every_way_for_every_command(sound, tmp_path, damage, command):
    for file in sound[1]:
        check(sound, tmp_path, file, damage, command)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("data/toy/*/tokens-*/train.target.bin", "new run"),
        ("data/toy/*/tokens-*/train.target.bin", "continue"),
        ("runs/a/best/model.safetensors", "best"),
        ("runs/a/best/model.safetensors", "fine-tune"),
    ],
)
def test_half_a_file_of_zeros_is_refused(sound, tmp_path, pattern, command):
    cli = Cli(shutil.copytree(sound[0], tmp_path / "w"))
    (path,) = cli.root.glob(pattern)
    path.write_bytes(DAMAGES["zeroed"](path.read_bytes(), None))
    assert f"{path.name} is damaged" in cli.fails(COMMANDS[command])


def test_a_worker_process_names_the_damaged_file_too(trained):
    path = trained.root / "runs/mine/best/model.safetensors"
    path.write_bytes(DAMAGES["zeroed"](path.read_bytes(), None))
    errors = trained.fails("generate --model runs/mine/best -i raw/test.en --devices 2")
    assert "model.safetensors is damaged" in errors


def test_token_files_from_before_checksums_are_checked_by_their_form(tmp_path):
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "w"))
    (path,) = cli.root.glob("data/old/*/tokens-*/train.target.bin")
    path.write_bytes(DAMAGES["zeroed"](path.read_bytes(), None))
    assert "train.target.bin is damaged" in cli.fails("train --run old train.max_steps=9")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d_model": 10**12}, "d_model should be less than or equal to 32768"),
        ({"encoder_layers": 10**7}, "encoder_layers should be less than or equal to 1000"),
        ({"d_model": 32768, "max_positions": 131072}, "the embeddings have another size"),
    ],
)
def test_absurd_sizes_are_refused_before_the_model_is_built(trained, change, message):
    path = trained.root / "runs/mine/best/config.json"
    record = json.loads(path.read_text())
    record["model"]["architecture"] |= change
    path.write_text(json.dumps(record))
    errors = trained.fails("generate --model runs/mine/best -i raw/test.en")
    assert "config.json" in errors and message in errors


def test_a_config_that_is_cut_at_the_end_of_a_line_is_refused(trained):
    path = trained.root / "runs/mine/config.yaml"
    path.write_text(path.read_text().partition("optim:")[0])
    assert "config.yaml is damaged (it is cut short)" in trained.fails("train --run mine")


def test_a_header_that_promises_exabytes_is_refused(trained):
    (trained.root / "runs/mine/best/model.safetensors").write_bytes(struct.pack("<Q", 1 << 60) * 9)
    assert "is damaged" in trained.fails("generate --model runs/mine/best -i raw/test.en")


def test_disposable_files_stop_nothing(trained):
    expected = trained("score").stdout
    trained("generate")
    for name in (
        ".nmt/last-run.json",
        ".nmt/last-corpus.json",
        "runs/mine/translations/index.json",
    ):
        (trained.root / name).write_bytes(b"")
    (trained.root / "data/demo/vocabularies.json").write_bytes(b"")
    assert trained("score").stdout == expected
    assert "tokens-" in trained("binarize").stderr


def test_a_read_only_workspace_translates_and_scores(trained, tmp_path, monkeypatch):
    """Permissions do not bind root, so the refusal is made where nmt's own files are staged."""

    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    expected = trained("generate").stdout, trained("score").stdout
    shutil.rmtree(trained.run("mine") / "translations")
    monkeypatch.setattr(files, "staged", refuse)
    assert "No copy is kept" in trained(f"generate -o {tmp_path / 'out.de'}").stderr
    assert ((tmp_path / "out.de").read_text(), trained("score").stdout) == expected
