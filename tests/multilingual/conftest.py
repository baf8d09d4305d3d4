import shutil

import pytest

from tests.helpers import MICRO, Cli
from tests.multilingual.common import FILES, write_three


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
    # In float32, so that the tests get the same model whatever the CPU.
    cli(
        f"train --run many recipe=fast {MICRO} model.d_model=48 model.d_ff=96 train.max_steps=250 "
        f"train.validate_every=250 train.precision=float32 train.language_tokens={request.param}"
    )
    return cli.root


@pytest.fixture
def many(many_original, tmp_path):
    """A workspace with the run `many`, which has learned en-de, en-fr and their reverses."""
    return Cli(shutil.copytree(many_original, tmp_path / "many"))
