import os
import shutil
from pathlib import Path

# Before torch loads. Tests run side by side, and idle threads that spin would starve the others.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
# Each test has a cache of its own, but they all share the compiled kernels.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/kernels"))
for name in ("NMT_WORKDIR", "NMT_MIRROR", "NMT_USER_DIR"):
    os.environ.pop(name, None)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.helpers import MICRO, Cli, forget_plugins, write_demo  # noqa: E402
from tests.three_languages import FILES, write_three  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The other tests expect a CPU, so the GPU shows only if all selected tests are for it."""
    on_gpu = [item for item in items if item.get_closest_marker("cuda")]
    if len(on_gpu) < len(items):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for item in on_gpu:
            item.add_marker(pytest.mark.skip("run the CUDA tests by themselves: make gpu-check"))


@pytest.fixture(autouse=True)
def private_registry():
    """A test's plug-ins are forgotten after it."""
    yield
    forget_plugins()


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def nmt(tmp_path):
    """The command line, in an empty workspace."""
    return Cli(tmp_path)


@pytest.fixture
def toy(nmt):
    """A workspace with `toy`, a corpus of 150 pairs: about eight updates of MICRO."""
    write_demo(nmt.root / "raw", train=150, valid=8, test=8)
    nmt("prepare toy -s en -t de --train raw/train --valid raw/valid --test raw/test")
    nmt("bpe --vocab-size 400")
    return nmt


@pytest.fixture(scope="session")
def trained_original(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("trained"))
    write_demo(cli.root / "raw", train=3000, valid=20, test=30)
    cli("prepare demo -s en -t de --train raw/train --valid raw/valid --test raw/test")
    cli("bpe --vocab-size 700")
    # In float32, so that the tests get nearly the same model whatever the CPU.
    cli(
        f"train --run mine recipe=fast {MICRO} model.d_model=48 model.d_ff=96 train.max_steps=300 "
        "train.tokens_per_update=400 train.save_every=20 train.validate_every=100 "
        "train.keep_last=3 train.keep_best=2 train.precision=float32"
    )
    return cli.root


@pytest.fixture
def trained(trained_original, tmp_path):
    """A workspace of its own, with the run `mine`, which translates the demo fairly well."""
    return Cli(shutil.copytree(trained_original, tmp_path / "trained"))


@pytest.fixture
def three(nmt):
    """A workspace with `x`: 60 sentences from English into two languages."""
    write_three(nmt.root / "raw", train=60, valid=4, test=4)
    nmt(f"prepare x -s en -t de,fr {FILES} subwords.vocab_size=420")
    return nmt


@pytest.fixture(scope="session", params=["source_tag", "both_sides"])
def many_original(request, tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("many"))
    write_three(cli.root / "raw", train=1000, valid=5, test=12)
    cli(f"prepare x -s en -t de,fr --both-ways {FILES} subwords.vocab_size=800")
    # In float32, so that the tests get nearly the same model whatever the CPU.
    cli(
        f"train --run many recipe=fast {MICRO} model.d_model=48 model.d_ff=96 train.max_steps=250 "
        f"train.validate_every=250 train.precision=float32 train.language_tokens={request.param}"
    )
    return cli.root


@pytest.fixture
def many(many_original, tmp_path):
    """A workspace with the run `many`, which has learned en-de, en-fr and their reverses."""
    return Cli(shutil.copytree(many_original, tmp_path / "many"))


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("NMT_TEST_DATA")):
        pytest.skip("NMT_TEST_DATA does not name the folder of public data")
    return Path(folder).resolve()
