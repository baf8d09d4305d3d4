import json
import os
import pty
import subprocess
import unicodedata

import pytest
from sacrebleu import corpus_bleu

from nmt import Translator
from tests.helpers import demo_lines, finish, snapshot, write_lines

SENTENCES = demo_lines("test.en")[:30]


def test_a_bare_generate_prints_what_translator_gives_and_a_bare_score_finds_it(trained):
    result = trained("generate")
    expected = Translator.load(trained.run("mine") / "best").translate(SENTENCES, beam=4)
    assert result.stdout.splitlines() == expected
    assert (trained.run("mine") / "translations/test.de").read_text("utf-8") == result.stdout
    scored = trained("score --json")
    assert "Translating" not in scored.stderr
    assert scored.stdout == trained("score --hyp - --ref raw/test.de --json", result.stdout).stdout
    bleu = json.loads(scored.stdout)["bleu"]["score"]
    assert bleu == pytest.approx(corpus_bleu(expected, [demo_lines("test.de")[:30]]).score)
    assert bleu > 35  # The fixture's short training ends differently on each kind of CPU.


def test_score_makes_missing_translations_and_replaces_stale_ones(trained):
    assert "Translating" in trained("score").stderr
    trained("generate --split valid search.max_len_a=0 search.max_len_b=3")
    trained("average")
    result = trained("score --json")
    assert "changed since" in result.stderr and "valid.en with runs/mine/average" in result.stderr
    assert json.loads(result.stdout)["bleu"]["score"] < 30  # The search settings were kept.


def test_line_n_answers_line_n_in_an_output_file(trained):
    (trained.root / "in").write_bytes(f"\ufeff{SENTENCES[0]}\r\n\n \na\rb\u2028c\nlast".encode())
    result = trained("generate --input in --output new/out")
    lines = (trained.root / "new/out").read_text("utf-8").splitlines()
    assert [bool(line) for line in lines] == [True, False, False, True, True]
    assert f"{lines[0]}\n" == trained("generate -i -", SENTENCES[0]).stdout
    assert result.stdout == ""


def test_a_line_is_answered_before_the_next_is_sent_in_any_locale(trained):
    expected = Translator.load(trained.run("mine") / "best").translate(SENTENCES[:4], prefix="Für")
    ascii_only = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
    process = trained.start(
        "generate -i - --prefix Für", env=ascii_only, stdin=subprocess.PIPE, encoding="utf-8"
    )
    for sentence, translation in zip(SENTENCES, expected, strict=False):
        print(sentence, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{translation}\n"
    process.stdout.close()  # The reader leaves, as `head` does.
    print(SENTENCES[0], file=process.stdin, flush=True)
    process.wait(60)
    errors = process.stderr.read()
    assert "Traceback" not in errors and "Exception" not in errors and "Error" not in errors


def test_a_terminal_gets_a_live_bar_and_stdout_only_translations(trained):
    write_lines(trained.root / "in", SENTENCES)
    screen, terminal = pty.openpty()
    process = trained.start("generate -i in", stderr=terminal, env={"TERM": "xterm"})
    assert process.stdout.read() == trained("generate").stdout
    assert finish(process)[0] == 0
    assert b"lines/s" in os.read(screen, 1 << 16)
    for descriptor in (screen, terminal):
        os.close(descriptor)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input missing", "missing does not exist"),
        ("--input bad --output earlier", "bad, line 2"),
        ("--input raw/test.en --output raw/test.en", "would overwrite"),
        ("--output data/demo/test.de", "would overwrite"),
        ("--run min", "Did you mean mine?"),
        ("--model nowhere", "no model folder nowhere"),
        ("--run mine --model x", "not both"),
        ("--split dev", "only train, valid, test"),
        ("--beam 0", "search.beam should be greater than or equal to 1"),
        ("--beam 2 search.beam=3", "given twice"),
        ("--device cuda:9", "no device cuda:9"),
        ("raw/test.en", "Unexpected argument"),
    ],
)
def test_mistakes_get_a_remedy_and_cost_nothing(trained, options, message):
    (trained.root / "bad").write_bytes(b"good\nb\xe4d\n")
    (trained.root / "earlier").write_text("An earlier output.")
    before = snapshot(trained.root)
    assert message in trained.fails(f"generate {options}")
    assert snapshot(trained.root) == before


def test_naming_the_runs_own_corpus_keeps_a_copy_too(trained):
    result = trained("generate --corpus demo search.max_len_a=0 search.max_len_b=3")
    assert (trained.run("mine") / "translations/test.de").read_text("utf-8") == result.stdout


def test_changed_files_and_other_languages_get_a_warning(trained):
    trained("prepare demo --train raw/train --test raw/test")
    write_lines(trained.root / "raw/test.de", ["neu"])
    for command in ("generate", "score"):
        assert "test.de has changed since demo was prepared" in trained(command).stderr
    assert "would overwrite" in trained.fails("generate --output raw/test.de")
    trained("prepare back -s de -t en --train raw/valid --test raw/valid")
    assert "is en-de, but the corpus back is de-en" in trained("generate --corpus back").stderr


def test_input_is_read_alike_in_every_form(trained):
    lines = ["The dog sees a ball.", "The café is big."]
    expected = trained("generate --input -", "\n".join(lines)).stdout
    decomposed = unicodedata.normalize("NFD", "\r".join(lines))
    assert trained("generate --input -", decomposed.encode("utf-16")).stdout == expected
    legacy = "\r\n".join(lines).encode("cp1252")
    assert "stdin, line 2" in trained.fails("generate --input -", legacy)
    assert trained("generate --input - --encoding cp1252", legacy).stdout == expected


@pytest.mark.parametrize("command", ["generate", "score"])
def test_a_models_settings_are_printed_in_a_workspace_without_a_corpus(trained, command):
    given = f"{command} --model runs/mine/best --workdir empty"
    assert "# stored with runs/mine/best" in trained(f"{given} --show-origin").stdout
    assert "No corpus was used here yet" in trained.fails(given)
