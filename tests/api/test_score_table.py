import json
import re
import shutil
from statistics import fmean, stdev

import pytest
import sacrebleu

import nmt as library
from nmt import Translator
from nmt.runs.run_table import name_of_group
from nmt.text.languages import share_in_other_languages
from tests.helpers import MICRO, demo_lines, forget_plugins, write_demo
from tests.three_languages import FILES, rows, write_three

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


def test_a_multilingual_run_always_gives_a_table_of_the_split_last_translated(three):
    three(f"train --run a {SHORT}")
    assert "Next: nmt score --run a --split all" in three("average").stderr
    for options in ("", "-t de,fr", "--device cpu search.beam=1"):
        result = three(f"score --json {options}")
        assert list(cells(result)) == [("a", "test", "en-de"), ("a", "test", "en-fr")]
        assert "no use" not in result.stderr and result.stderr.count("Using the run") == 1
    three("generate --split valid -t de")
    assert list(cells(three("score --json -t fr"))) == [("a", "valid", "en-fr")]
    assert len(three("score --by-sentence -t fr --json").stdout.splitlines()) == 4
    assert "cannot go with a table" in three.fails("score --split all --by-sentence")


def test_each_row_is_compared_with_its_first_score(three):
    three(f"train --run both {SHORT}")
    for code in ("de", "fr"):
        three(f"prepare {code} -s en -t {code} {FILES} subwords.vocab_size=400")
        three(f"train --run {code} {SHORT}")
    found = cells(three("score --run de --run fr --run both --json"))
    assert {key[0] for key, cell in found.items() if "p_value" in cell["scores"]["bleu"]} == {
        "both"
    }
    assert all("p_value" in found["both", "test", d]["scores"]["bleu"] for d in ("en-de", "en-fr"))
    assert "first score in its row" in three("score --run de --run fr --run both").stdout


def test_earlier_runs_are_still_scored_when_a_corpus_gains_languages(nmt):
    write_three(nmt.root / "raw", train=40, valid=3, test=3)
    nmt(f"prepare x -s en -t de {FILES} subwords.vocab_size=400")
    nmt(f"train --run old {SHORT}")
    before = json.loads(nmt("score --json").stdout)["chrf"]["score"]
    nmt("prepare x -t de,fr --both-ways")
    (cell,) = cells(nmt("score --run old --json")).values()
    assert cell["scores"]["chrf"]["score"] == before
    assert len(nmt("generate --run old").stdout.splitlines()) == 3


def test_a_training_target_counts_as_seen_in_an_unseen_direction(three):
    three(f"train --run a {SHORT}")
    three("prepare leak -s de -t fr --train raw/valid --test raw/train")
    (cell,) = cells(three("score --run a --corpus leak -s de -t fr --json")).values()
    assert cell["trained_on"] == 60


def test_a_pattern_groups_the_runs_that_differ_only_in_their_seed(toy):
    for width, seed in [(32, 1), (32, 2), (32, 10), (8, 1), (8, 2)]:
        toy(f"train --run ff_{width}-s{seed} {SHORT} model.d_ff={width} seed={seed}")
    shutil.copytree(toy.run("ff_8-s2"), toy.run("ff_8-s02"))
    (toy.run("ff_9") / "config.yaml").parent.mkdir()
    shutil.copy(toy.run("ff_8-s1") / "config.yaml", toy.run("ff_9"))
    command = "score --run 'ff_32*' --run 'ff_*' --split valid --split test --metric chrf"
    result = toy(f"{command} --json")
    table, found = json.loads(result.stdout), cells(result)
    assert table["systems"] == ["ff_32-s*", "ff_8-s*"] and len(table["groups"]["ff_8-s*"]) == 2
    assert "ff_9 is left out, since it is waiting" in result.stderr
    assert "another run has its settings and seed" in result.stderr

    def plain(run, split):
        output = (toy.run(run) / f"translations/{split}.de").read_text("utf-8").splitlines()
        references = (toy.root / f"data/toy/{split}.de").read_text("utf-8").splitlines()
        return sacrebleu.corpus_chrf(output, [references]).score

    runs = ["ff_32-s1", "ff_32-s2", "ff_32-s10"]
    assert table["groups"]["ff_32-s*"] == runs
    test, valid = ([plain(run, split) for run in runs] for split in ("test", "valid"))
    cell = found["ff_32-s*", "test", "en-de"]["scores"]["chrf"]
    assert (cell["score"], cell["standard_deviation"]) == pytest.approx((fmean(test), stdev(test)))
    assert stdev(test) > 0 and "p_value" not in cell
    assert 0 < found["ff_8-s*", "test", "en-de"]["scores"]["chrf"]["p_value"] <= 1
    means = [(a + b) / 2 for a, b in zip(test, valid, strict=True)]
    latex = toy(f"{command} --latex").stdout
    assert rf"Mean &  & {fmean(means):.2f} $\pm$ {stdev(means):.2f} & " in latex
    assert r"chrF2 &  & ff\_32-s{*} & ff\_8-s{*} \\" in latex and "Welch" in latex

    toy("generate --run ff_32-s2 --beam 1")
    assert "ff_32-s2 used its best model, search.beam=1" in toy(command).stderr
    named = json.loads(toy("score --run ff_32-s1 --run ff_32-s2 --json").stdout)
    assert (named["systems"], named["groups"]) == (runs[:2], {})
    assert "There is no run gg*" in toy.fails("score --run 'gg*'")
    assert "has finished" in toy.fails("score --run 'ff_9*'")
    assert "given twice" in toy.fails("score --run 'ff_32*' --run ff_32-s1")
    assert "cannot go with groups" in toy.fails("score --run 'ff_32*' --confidence")
    assert "--json cannot go with --latex" in toy.fails("score --latex --json")


@pytest.mark.parametrize(
    ("names", "name"),
    [
        (["a-seed_1", "a-seed_10"], "a-seed_*"),
        (["a-seed_1-lr_2", "a-seed_2-lr_2"], "a-seed_*-lr_2"),
        (["base", "base2"], "base*"),
        (["one", "other"], "one+other"),
    ],
)
def test_a_groups_name_has_what_its_runs_names_share(names, name):
    assert name_of_group(names) == name


def test_zero_shot_directions_are_marked_and_left_out_of_the_mean(three):
    three(f"train --run a {SHORT}")
    three(f"prepare every -s en,de,fr -t de,fr {FILES}")
    command = "score --run a --corpus every -s en,de,fr -t de,fr --metric chrf"
    result = three(f"{command} --json")
    found = {key[2]: cell for key, cell in cells(result).items()}
    assert [name for name in found if found[name]["zero_shot"]] == ["de-fr", "fr-de"]
    for key, names in (("means", ["en-de", "en-fr"]), ("zero_shot_means", ["de-fr", "fr-de"])):
        mean = fmean(found[name]["scores"]["chrf"]["score"] for name in names)
        assert json.loads(result.stdout)[key] == {"a": {"chrf": pytest.approx(mean)}}
    text = three(command).stdout
    assert re.findall(r"(?m)^test +(\S+) .*‡$", text) == ["de-fr", "fr-de"]
    assert "Zero-shot mean" in text


def test_a_run_that_trained_with_other_settings_at_first_is_no_seed_of_the_others(toy):
    toy(f"train --run a-1 {SHORT} train.label_smoothing=0.3 train.max_steps=1")
    toy("train --run a-1 train.label_smoothing=0.1 train.max_steps=2")
    for seed in (2, 3):
        toy(f"train --run a-{seed} --seed {seed} {SHORT} train.label_smoothing=0.1")
    assert list(library.score_table(["a-*"], workdir=toy.root).groups.values()) == [["a-2", "a-3"]]


def test_a_direction_counts_as_trained_only_once_its_corpus_has_weight(three):
    three(f"prepare extra -s de -t fr {FILES}")
    for weight, steps in ((0, 1), (1, 2)):
        own = f"train.mix={{extra:{weight}}} train.max_steps={steps}"
        three(f"train --corpus x --run a {SHORT} {own}")
        directions = Translator.load(three.run("a") / "last").languages.directions
        assert (("de", "fr") in directions) == bool(weight)


def test_an_edited_plug_in_makes_its_translation_stale(trained):
    code = "import nmt\n@nmt.register('processor', 'mine')\n"
    code += "def mine(scores, outputs, sources, vocabulary):\n    {}\n"
    (trained.root / "ideas").mkdir()
    (trained.root / "ideas/mine.py").write_text(code.format("pass"))
    trained("generate --user-dir ideas --beam 1 search.processors=[mine]")
    before = trained("score --user-dir ideas").stdout
    forget_plugins()
    assert trained("score").stdout == before
    (trained.root / "ideas/mine.py").write_text(code.format("scores[:, 300:] -= 50"))
    assert trained("score --user-dir ideas").stdout != before
