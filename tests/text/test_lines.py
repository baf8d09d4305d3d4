import gzip
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import NmtError, limits
from nmt.text.lines import read_blocks, read_lines


class Trickle(io.BytesIO):
    """Like a slow pipe, it gives a few bytes at a time."""

    size = 7

    def seekable(self):
        return False

    def read1(self, _size):
        return super().read1(self.size)


class WideTrickle(Trickle):
    """chardet needs ten bytes to tell UTF-16 without a mark, and whole characters of UTF-32."""

    size = 12


def lines_of(data, stream=io.BytesIO, encoding=None):
    return [line for block in read_blocks(stream(data), "sample", encoding) for line in block]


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


@pytest.mark.parametrize("stream", [io.BytesIO, WideTrickle])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_forms_and_line_ends_need_no_option(encoding, end, stream):
    lines = ["A dog", "", "für 😀 Привет"]
    assert lines_of(end.join(lines).encode(encoding), stream) == lines
    assert lines_of((end.join(lines) + end).encode(encoding), stream) == lines


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Die Größe der Häuser überrascht „viele“ Gäste, und für sie ist das schön."),
        ("cp1251", "Размер этих домов удивляет многих гостей, которые приезжают в наш город."),
        ("shift_jis", "この町の家の大きさは、多くのお客さんを驚かせます。今日は天気がいいですね。"),
    ],
)
def test_the_encoding_that_the_error_names_reads_the_file(encoding, text):
    data = f"first\n{text}\n{text}\n".encode(encoding)
    with pytest.raises(NmtError, match=r"line 2: .*`encoding=") as refusal:
        lines_of(data)
    guess = re.search(r"`encoding=([\w-]+)`", str(refusal.value))[1]
    assert lines_of(data, encoding=guess) == ["first", text, text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "line",
    ["यह एक छोटा वाक्य है और वह भी।", "Это короткая фраза, и вот ещё одна.", "ສະບາຍດີ ຂອບໃຈ ຫຼາຍໆ ເດີ"],
)
def test_utf16_without_a_mark_is_read_in_any_script(line, encoding):
    assert lines_of(f"{line}\n{line}\n".encode(encoding)) == [line, line]


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_a_long_ascii_start_does_not_settle_a_files_encoding(encoding, name, tmp_path):
    lines = ["plain"] * 100_000 + ["für „sie“"]
    data = "\n".join(lines).encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert list(read_lines(tmp_path / name, "cp1252")) == lines


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_pipe_has_the_named_encoding_unless_it_starts_as_unicode(encoding):
    lines = ["plain text", "für „sie“"]
    assert lines_of("\n".join(lines).encode(encoding), Trickle, "cp1252") == lines


@pytest.mark.parametrize("encoding", ["euc_jp", "iso2022_jp", "shift_jis", "gb18030"])
def test_any_named_encoding_of_pythons_works(encoding):
    assert lines_of("大きい犬\n猫\n".encode(encoding), encoding=encoding) == ["大きい犬", "猫"]


def test_a_named_encoding_leaves_utf8_files_alone():
    assert lines_of("für\n".encode(), encoding="cp1252") == ["für"]
    with pytest.raises(NmtError, match="no text encoding"):
        lines_of(b"a", encoding="base64")


def test_an_endless_line_is_refused_but_a_long_cr_file_is_not(monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 50)
    assert lines_of(b"abc\r" * 40, Trickle) == ["abc"] * 40
    for data, line in [(b"a\n" + b"x" * 99, 2), (b"x" * 99, 1), (b"abc\r" * 40 + b"\n", 1)]:
        with pytest.raises(NmtError, match=f"line {line} has over 50 characters"):
            lines_of(data, Trickle)


def test_gzip_is_read_and_a_cut_one_refused(tmp_path):
    path, data = tmp_path / "a.gz", gzip.compress(b"one\ntwo\n")
    path.write_bytes(data)
    assert list(read_lines(path)) == ["one", "two"]
    path.write_bytes(data[:-6])
    with pytest.raises(NmtError, match="not a whole gzip file"):
        list(read_lines(path))
