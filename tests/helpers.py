"""What several test modules share."""

import collections
import contextlib
import importlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner
from torch.utils._python_dispatch import TorchDispatchMode

from nmt import registry
from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.layout import Layout
from nmt.model.transformer import Transformer
from nmt_cli.main import main

ROOT = Path(__file__).parents[1]
SEARCH_PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
DEMO = ROOT / "data" / "demo"
MICRO = (
    "model.encoder_layers=1 model.decoder_layers=1 model.d_model=16 model.d_ff=32 model.heads=2 "
    "train.tokens_per_update=400"
)
PAD, UNK, START, EOS = range(4)


class Cli:
    """Runs `nmt` in one folder: in this process by default, since importing torch is slow."""

    def __init__(self, root):
        self.root = Path(root)

    def invoke(self, command, stdin=None):
        arguments = shlex.split(command) if isinstance(command, str) else list(map(str, command))
        with contextlib.chdir(self.root):
            return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)

    def __call__(self, command, stdin=None):
        result = self.invoke(command, stdin)
        assert result.exit_code == 0, result.stderr
        return result

    def fails(self, command, stdin=None):
        """The message of a command that must be refused. Any other exception fails the test."""
        result = self.invoke(command, stdin)
        assert result.exit_code != 0, result.stderr
        assert re.search(r"(?m)^(Error: \S|Interrupted\.)", result.stderr), result.stderr
        # A worker's crash comes back as text, and so does a name that was not made an option.
        assert not re.search(r"Rank \d+ failed|`[a-z_.]+(=[^`]*)?`", result.stderr), result.stderr
        return result.stderr

    def start(self, command, module="nmt_cli", env=(), **options):
        """A process of its own, in a group of its own."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(
            [sys.executable, "-m", module, *shlex.split(command)],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": SEARCH_PATH} | dict(env),
            start_new_session=True,
            **options,
        )

    def run(self, name):
        return self.root / "runs" / name

    def log(self, run):
        """The complete lines of a run's log, which may be growing."""
        path = self.run(run) / "log.jsonl"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def record(self, run):
        return json.loads((self.run(run) / "run.json").read_text())

    def weights(self, run, model="last"):
        return (self.run(run) / model / "model.safetensors").read_bytes()

    def checkpoints(self, run):
        return sorted(int(p.name[5:]) for p in (self.run(run) / "checkpoints").glob("step-*"))


def forget_plugins():
    for parts in registry._PARTS.values():
        for name in [name for name, part in parts.items() if not part.is_built_in]:
            del parts[name]
    registry._USER_DIRS.clear()
    for name in [name for name in sys.modules if name.startswith("nmt_user_")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def finish(process, timeout=180):
    """Its exit code and stderr."""
    try:
        _, errors = process.communicate(timeout=timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
    return process.returncode, errors


def wait_until(condition, process, timeout=120):
    """False if the process ends first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if process.poll() is not None:
            return False
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.001)
    return True


def snapshot(folder):
    """Every file's contents, to show that nothing changed."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def demo_lines(name):
    return (DEMO / name).read_text("utf-8").splitlines()


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def write_demo(folder, skip=0, **sizes):
    for split, size in sizes.items():
        for name in (f"{split}.en", f"{split}.de"):
            write_lines(folder / name, demo_lines(name)[skip : skip + size])


def random_model(vocab_size=23, seed=0, start_id=START, **architecture):
    """Small, with every parameter random, so that a misplaced bias or gain shows."""
    torch.manual_seed(seed)
    small = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 16, "d_ff": 24, "heads": 2}
    tokens = TokenConfig(vocab_size, vocab_size, PAD, UNK, EOS, start_id)
    shape = Architecture(**small | {"dropout": 0.0} | architecture)
    model = Transformer(ModelConfig(shape, tokens, SearchConfig())).initialise()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def random_sentences(lengths, vocab_size=23, seed=0):
    """Of these lengths, the end-of-sentence id included."""
    random = np.random.default_rng(seed)
    return [[*random.integers(4, vocab_size, length - 1).tolist(), EOS] for length in lengths]


def pack(sentences, device="cpu"):
    ids = torch.tensor([token for sentence in sentences for token in sentence], device=device)
    return ids, Layout.of(np.array([len(sentence) for sentence in sentences]), torch.device(device))


class Operators(TorchDispatchMode):
    """Counts calls. On a GPU, those in WAITING make the host wait, as does `Tensor.cpu`."""

    WAITING = frozenset(
        {"_local_scalar_dense", "item", "nonzero", "masked_select", "equal", "is_nonzero"}
    )

    def __init__(self):
        super().__init__()
        self.calls = collections.Counter()

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})


def edit_record(path, **changes):
    """As a user who knows what they are doing would: without the checksum."""
    record = json.loads(path.read_text("utf-8")) | changes
    record.pop("checksum", None)
    path.write_text(json.dumps(record), "utf-8")
