import json

import pytest

from tests.helpers import write_lines

# Its brackets are S 0-4, NP 0-2, VP 2-4 and PRT 3-4: the root, trace and full stop do not count.
GOLD = """( (S (NP-SBJ (DT The) (NN dog))
     (VP (VBD woke) (NP (-NONE- *)) (PRT (RP up)))
     (. .)))
"""


def scored(cli, hypotheses, references=(GOLD,), options=""):
    write_lines(cli.root / "hyp", hypotheses)
    write_lines(cli.root / "ref", references)
    result = cli(f"score --hyp hyp --ref ref --metric brackets --json {options}")
    return json.loads(result.stdout)["brackets"]


@pytest.mark.parametrize(
    ("tree", "precision", "recall"),
    [
        (GOLD, 100, 100),
        ("(TOP (S (NP (XX The) (XX dog)) (VP (XX woke) (ADVP (XX up)) (XX .))))", 100, 100),
        ("(S (NP The dog) (VP woke (PRT up)) .)", 100, 100),
        ("(ROOT (S (NP (NP The dog)) (VP woke up) .))", 75, 75),
        ("(S The (NP dog woke) up .)", 50, 25),
    ],
)
def test_worked_examples(nmt, tree, precision, recall):
    result = scored(nmt, [tree])
    assert (result["precision"], result["recall"]) == (precision, recall)
    assert result["score"] == pytest.approx(2 * precision * recall / (precision + recall))


def test_errors_skips_and_repairs_are_counted_beside_the_score(nmt):
    repaired = "(TOP-REPAIRED (S (NP The dog) (VP woke (PRT up)) .))"
    result = scored(nmt, [repaired, "", "(S The cat woke up .)", "(S (NP The dog"], [GOLD] * 4)
    counts = [result[key] for key in ("sentences", "valid", "skipped", "errors", "repaired")]
    assert (result["score"], counts) == (100, [4, 1, 1, 2, 1])
    assert "errors 2" in nmt("score --hyp hyp --ref ref --metric brackets").stdout


def test_unequal_tree_counts_and_unknown_parameters_are_refused(nmt):
    scored(nmt, [GOLD])
    write_lines(nmt.root / "two", [GOLD] * 2)
    command = "score --metric brackets --hyp hyp --ref"
    assert "hyp has 1 tree but two has 2" in nmt.fails(f"{command} two")
    write_lines(nmt.root / "x.prm", ["# a comment", "QUOTE_LABEL POS"])
    assert "x.prm, line 2" in nmt.fails(f"{command} ref score.evalb_params=x.prm")


def test_evalbs_own_sample(nmt, public_data):
    sample = public_data / "treebank/evalb/sample"
    files = ["--hyp", f"{sample}.tst", "--ref", f"{sample}.gld", f"score.evalb_params={sample}.prm"]
    result = json.loads(nmt(["score", *files, "--metric", "brackets", "--json"]).stdout)["brackets"]
    assert (round(result["recall"], 2), round(result["precision"], 2)) == (87.76, 90.53)
    assert [result[key] for key in ("valid", "errors", "skipped")] == [17, 5, 2]


def test_a_stray_word_in_one_tree_costs_that_tree_alone(nmt):
    line = " ".join(GOLD.split())
    result = scored(nmt, [f"{line[:-1]} extra)", line, line], [GOLD] * 3)
    assert (result["score"], result["errors"]) == (100, 1)
    assert "--metric brackets" in nmt("score --hyp hyp --ref hyp").stderr
