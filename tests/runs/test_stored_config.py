"""Read a run's config.yaml as an editor saves it and as a crash leaves it."""

import pytest

from nmt.config.settings import Config
from nmt.errors import NmtError
from nmt.runs.run import CONFIG, Run


@pytest.fixture
def run(tmp_path):
    (run := Run(tmp_path)).write_config(Config(seed=7))
    return run


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.rstrip(),
        lambda text: text.rstrip().replace("\n", "\r\n"),
        lambda text: "\ufeff" + text + "# My note",
        lambda text: text.replace("\n  ", "\n    "),
    ],
    ids=["no final newline", "Windows", "a mark and a comment", "indented by four"],
)
def test_it_is_read_however_an_editor_saved_it(run, saved):
    path = run.folder / CONFIG
    path.write_bytes(saved(path.read_text("utf-8")).encode())
    assert run.read_config() == Config(seed=7)


def test_it_is_refused_wherever_it_was_cut(run):
    path = run.folder / CONFIG
    whole = path.read_bytes().rstrip()
    for size in [*range(0, len(whole), 199), *range(len(whole) - 30, len(whole))]:
        path.write_bytes(whole[:size])
        with pytest.raises(NmtError, match="damaged"):
            run.read_config()
