"""Input past a limit is refused by name, and the manual states each limit."""

import io
import re
import zipfile

import pytest

from nmt import limits
from tests.formats.forms import workbook
from tests.helpers import MICRO, ROOT, write_lines

# This maps each constant of `nmt.limits` to the label of its row in the manual.
LABELS = {
    "LINE_CHARACTERS": "A line, cell or segment",
    "JSON_CHARACTERS": "A JSON file that is one array or object",
    "WORKBOOK_TEXT_BYTES": "The distinct texts of a workbook",
    "INLINE_DEPTH": "Markup within a segment or a paragraph",
    "TREE_DEPTH": "A parse tree",
    "TERM_CHARACTERS": "A glossary's term",
    "SENSES": "The senses of such a term",
    "RETRY_AFTER_SECONDS": "The wait that a server may ask for during a download",
    "PIECES": "`subwords.vocab_size`",
    "ADDED_PIECES": "`train.add_subwords`",
    "LORA_RANK": "`--lora`",
    "LAYERS": "`model.encoder_layers`, `model.decoder_layers`",
    "HEADS": "`model.heads`",
    "WIDTH": "`model.d_model`, `model.d_k`, `model.d_v`",
    "FEED_FORWARD_WIDTH": "`model.d_ff`, `model.decoder_d_ff`",
    "POSITIONS": "`model.max_positions`, `model.position_offset`",
    "MIX_WEIGHT": "A weight in `train.mix`",
    "PROCESSES": "`--devices`",
    "SWEEP_RUNS": "The runs of a sweep",
    "HYPOTHESES": "`--beam`, `--nbest`, `--mbr`, `--teacher-beam`",
    "TER_WORDS": "A line for TER",
    "REPORT_CHARACTERS": "A line for `nmt score --report`",
    "ATTENTION_TOKENS": "A sentence or its translation for `nmt attention`",
    "DOCUMENT_BYTES": "A file for `nmt translate`",
    "DOCUMENT_DEPTH": "The elements of such a file",
    "ICU_READINGS": "The combinations of an ICU message's branches",
    "BODY_BYTES": "The body of a request to `nmt serve`",
    "BODY_SECONDS": "The time to send that body",
    "TEXTS_IN_A_REQUEST": "The texts in one request",
    "ALTERNATIVES": "The alternatives for a text",
    "QUEUE": "`--max-queue`",
    "DOWNLOADS": "Translated files that wait to be fetched",
    "DOWNLOAD_BYTES": "Their size together",
    "DOWNLOAD_SECONDS": "The time that they wait",
    "SHUTDOWN_SECONDS": "The time to finish requests when the server stops",
}


def test_the_manual_states_each_limit():
    page = (ROOT / "docs/reference/limits.md").read_text("utf-8")
    stated = dict(re.findall(r"(?m)^\| ([^|]+) \| ([\d,]+)\b", page))
    declared = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert stated == {LABELS[name]: f"{value:,}" for name, value in declared.items()}


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        ("score --hyp long --ref long --metric ter", 1000, "long, line 2: TER takes at most 500"),
        (
            "score --hyp long --ref long --report r",
            100_000,
            "line 2: a report takes at most 50,000",
        ),
        ("generate --beam 10000", 1, "search.beam should be less than or equal to 1024"),
        ("generate --sampling --nbest 100000000", 1, "search.nbest should be less than or equal"),
        ("generate --mbr 5000", 1, "search.mbr should be less than or equal to 1024"),
        ("generate --devices 5000", 1, "--devices should be less than or equal to 256"),
        ("generate --glossary terms", 1000, "terms, line 1: a term has over 1,000 characters"),
        ("train model.encoder_layers=10000000", 1, "should be less than or equal to 1000"),
        ("train train.mix={{demo:1e9}}", 1, "train.mix.demo should be less than or equal to 10000"),
        ("attention '{}'", 300, "The sentence has 300 tokens. Give one with 1 to 256"),
        ("attention dog --target '{}'", 300, "The target has 300 tokens"),
    ],
)
def test_too_much_is_refused(trained, command, words, message):
    text = " ".join(["dog"] * words)
    write_lines(trained.root / "long", ["dog", text])
    write_lines(trained.root / "terms", [f"dog\t{text}"])
    assert message in trained.fails(command.format(text))


def test_a_huge_cell_is_refused_before_the_workbook_is_opened(nmt, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 1000)
    small = zipfile.ZipFile(io.BytesIO(workbook([("en", "de"), ("HUGE", "Ja")])))
    with zipfile.ZipFile(nmt.root / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b"HUGE", b"a" * 9000))
    assert "has a cell of over 1,000" in nmt.fails("prepare x -s en -t de --train t.xlsx")


def test_progress_gives_the_epoch_of_the_step_that_it_shows(toy, monkeypatch):
    monkeypatch.setattr("nmt.progress.SECONDS_BETWEEN_LINES", 0)
    command = f"train {MICRO} train.tokens_per_update=1200 train.max_steps=8 search.max_len_b=1"
    errors = toy(command).stderr
    per_epoch = int(re.search(r"(\d+) to an epoch", errors)[1])
    assert f"7/8 steps, epoch {7 / per_epoch:.2f}" in errors
