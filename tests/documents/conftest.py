import pytest

from nmt.documents.translator_adapter import TranslatorModel
from tests.documents.models import Shout


@pytest.fixture
def shouting(trained, monkeypatch):
    """The command line, whose model writes its input in capitals and is at `model`."""
    trained.model = Shout()
    for name in ("translate", "align"):
        monkeypatch.setattr(
            TranslatorModel, name, lambda _, some, name=name: getattr(trained.model, name)(some)
        )

    def write(files):
        for name, content in files.items():
            (path := trained.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def edit(name, old, new):
        text = trained.read(name)
        assert old in text
        write({name: text.replace(old, new)})
        trained.model.seen.clear()

    trained.write, trained.edit = write, edit
    trained.read = lambda name: (trained.root / name).read_bytes().decode()
    return trained
