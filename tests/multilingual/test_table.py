import json
import re
import shutil
from statistics import fmean

import pytest
import sacrebleu

import nmt as library
from nmt import Translator
from nmt.text.languages import share_in_other_languages
from tests.helpers import MICRO, demo_lines, write_demo
from tests.multilingual.common import FILES, rows

SHORT = f"{MICRO} train.max_steps=2 search.max_len_a=0 search.max_len_b=4"


def cells(result):
    found = json.loads(result.stdout)["results"]
    return {
        (r["system"], r["test_set"], f"{r['source_lang']}-{r['target_lang']}"): r for r in found
    }


def test_each_cell_is_sacrebleus_score_of_that_systems_output(many):
    many(f"prepare german -s en -t de {FILES} subwords.vocab_size=400")
    many(f"train --run german {SHORT}")
    result = many("score --run many --run german --model runs/many/last --split all --json")
    found, folders = cells(result), {"many": "many/best", "german": "german/best"}
    # The two corpora have the same en-de test set, so it comes once.
    directions = ["en-de", "en-fr", "de-en", "fr-en"]
    expected = {(s, "test", d) for s in ("many", "runs/many/last") for d in directions}
    assert set(found) == expected | {("german", "test", "en-de")}
    for (system, _, direction), cell in found.items():
        source, target = direction.split("-")
        sources, references = ([row[code] for row in rows("test", 12)] for code in (source, target))
        translator = Translator.load(many.run(folders.get(system, "many/last")))
        output = translator.translate(sources, source_lang=source, target_lang=target)
        for metric, plain in (("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)):
            score = plain(output, [references]).score
            assert cell["scores"][metric]["score"] == pytest.approx(score, abs=1e-6)
        assert (cell["wrong_language"] is None) == (system == "german")
    means = json.loads(result.stdout)["means"]
    assert set(means) == {"many", "runs/many/last"}
    own = [found["many", "test", direction]["scores"]["chrf"]["score"] for direction in directions]
    assert means["many"]["chrf"] == pytest.approx(fmean(own))
    assert found["many", "test", "en-de"]["wrong_language"] == 0

    assert "Wrong language" in (bare := many("score --run many").stdout) and "fr-en" in bare
    assert list(cells(many("score --run many --run german -s en -t de --json"))) == [
        ("many", "test", "en-de"),
        ("german", "test", "en-de"),
    ]
    assert "german translates none of" in many.fails("score --run many --run german -t fr")
    assert "No test set fits" in many.fails("score --run many --split all -t de,nl")


@pytest.fixture
def two(trained):
    """The runs `mine` and `weak`, and a second test set."""
    write_demo(trained.root / "news", skip=100, test=10)
    trained("prepare demo --test news=news/test")
    trained(f"train --run weak {SHORT}")
    return trained


def test_significance_is_that_of_comparing_the_files(two):
    found = cells(two("score --run mine --run weak --split all --json"))
    for split in ("test", "news"):
        systems = [two.run(name) / f"translations/{split}.de" for name in ("mine", "weak")]
        _, plain = library.compare(systems, two.root / f"data/demo/{split}.de").scores
        assert found["weak", split, "en-de"]["scores"]["bleu"]["p_value"] == pytest.approx(
            plain["bleu"].figures["p_value"]
        )
    table = two("score --run mine --run weak --split all").stdout
    assert re.search(r"(?m)^news +en-de +[\d.]+ +[\d.]+ \*$", table)
    assert "* marks p < 0.05 against mine" in table


def test_only_what_is_missing_or_stale_is_translated(two):
    shutil.copytree(two.run("mine") / "best", two.root / "copy")
    command = "score --model copy --run weak --split all"
    first = two(command)
    assert first.stderr.count("Translating ") == 4 and first.stdout.split()[1:3] == ["copy", "weak"]
    again = two(command)
    assert "Translating" not in again.stderr and again.stdout == first.stdout
    shutil.copytree(two.run("weak") / "best", two.root / "copy", dirs_exist_ok=True)
    assert two(command).stderr.count("Translating ") == 2
    assert two(f"{command} search.beam=1").stderr.count("Translating ") < 5


def test_a_name_stays_text_in_markdown(two):
    shutil.copytree(two.run("weak") / "best", two.root / "a|b_<i>")
    lines = two("score --run mine --model 'a|b_<i>' --split all --markdown").stdout.splitlines()
    assert lines[:2] == [r"| BLEU |  | mine | a\|b\_\<i\> |", "|---|---|--:|--:|"]
    assert [line.split()[1] for line in lines[2:5]] == ["test", "news", "Mean"]


def test_the_python_table_has_the_same_figures(two):
    table = library.score_table(["mine", two.run("weak") / "best"], split="news", workdir=two.root)
    alone = library.score(run="mine", split="news", workdir=two.root)
    assert table.results[0].scores["bleu"].score == alone["bleu"].score
    assert len(table.results) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--run mine --run mine --split all", "given twice"),
        ("--run mine --run weak --by-sentence", "--by-sentence cannot go with a table"),
        ("--run mine --run weak --split nope", "no nope split"),
        ("--run mine --run weak --json --markdown", "--json cannot go with --markdown"),
        ("--run mine --run weak --log-prob", "takes one value"),
    ],
)
def test_what_a_table_cannot_do_is_refused(two, options, message):
    assert message in two.fails(f"score {options}")


def test_the_share_of_lines_in_a_wrong_language():
    french = ["Un homme lit le journal dans le jardin.", "Deux enfants jouent avec un ballon."]
    lines = [*demo_lines("test.de")[:17], *french, demo_lines("test.en")[0], "", "12"]
    assert share_in_other_languages(lines, "deu", ["en", "fr", "de"]) == 3 / 20
