import pytest

from nmt import NmtError
from nmt.storage.files import file_hash, new_file, new_folder
from nmt.storage.records import read_record, write_record
from tests.helpers import snapshot


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("file", "folder/inner"):
        (tmp_path / name).write_text("old")
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "file") as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "folder") as staging:
        (staging / "inner").write_text("new")
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 99}', "format_version 99.*Upgrade"),
        ('{"format_version": 1', "damaged"),
        ("[]", "no format_version"),
        ('{"format_version": 1}', "has no 'name'"),
    ],
)
def test_bad_records_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(NmtError, match=rf"x\.json.*{message}"):
        read_record(tmp_path / "x.json")["name"]


def test_a_quick_edit_of_the_same_size_changes_the_hash(tmp_path):
    path, hashes = tmp_path / "x.json", set()
    for number in range(5):
        write_record(path, {"n": number})
        hashes.add(file_hash(path))
    assert len(hashes) == 5
