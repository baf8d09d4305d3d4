import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import NmtError
from nmt.text import read_blocks, read_lines


class Trickle(io.BytesIO):
    """Like a slow pipe, it gives a few bytes at a time."""

    def read1(self, _size):
        return super().read1(7)


def lines_of(data, stream=io.BytesIO):
    return [line for block in read_blocks(stream(data), "sample") for line in block]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\ufeff", []),
        ("\n", [""]),
        ("a\nb", ["a", "b"]),
        ("a\r\n\r\nb\r\n", ["a", "", "b"]),
        ("\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("a\rb\u2028c\x85d\x0ce\n", ["a\rb\u2028c\x85d\x0ce"]),
    ],
)
def test_only_lf_ends_a_line(text, expected):
    assert lines_of(text.encode()) == expected


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0\ufeff"))))
def test_lines_survive_any_block_boundary(lines):
    assert lines_of("".join(f"{line}\r\n" for line in lines).encode(), Trickle) == lines


def test_invalid_utf8_is_placed():
    with pytest.raises(NmtError, match="sample, line 4: byte 0xfc"):
        lines_of("first\nsecond\nthird\nfür\n".encode("latin-1"), Trickle)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_refused_with_or_without_a_bom(encoding):
    with pytest.raises(NmtError, match="UTF-16"):
        lines_of("A dog\nA cat\n".encode(encoding))


def test_a_file_with_cr_line_ends_is_not_taken_for_one_line():
    with pytest.raises(NmtError, match="CR alone"):
        lines_of(b"a\rb\r")


def test_gzip_is_read_and_a_cut_one_refused(tmp_path):
    path, data = tmp_path / "a.gz", gzip.compress(b"one\ntwo\n")
    path.write_bytes(data)
    assert list(read_lines(path)) == ["one", "two"]
    path.write_bytes(data[:-6])
    with pytest.raises(NmtError, match="not a whole gzip file"):
        list(read_lines(path))
