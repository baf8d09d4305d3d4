import shutil
import subprocess

import pytest

from nmt import Score, ScoreTable
from nmt.scoring.score_table import Result

# pdftotext cannot read the last two back from the bitmap fonts of a small TeX installation.
NAMES = ["a_b", "50%&more", r"\input{x}", "$#{~^}", "<a|b>--c", 'it\'s`"so"', "é\nü"]
SETS = ["[news]", "*star", "q&a_1%"]


def table():
    def result(system, test_set):
        figures = {"standard_deviation": 0.5, "p_value": 0.01}
        score = Score("my_BLEU", NAMES.index(system) - 1, "model:a_b\n\\end{document}", figures)
        zero_shot = test_set == SETS[-1]
        return Result(system, test_set, "en", "zh_Hans", {"m": score}, 0.25, 1, zero_shot)

    return ScoreTable(NAMES, [result(system, test_set) for test_set in SETS for system in NAMES])


def test_names_are_escaped_and_marks_are_raised():
    lines = table().as_latex().splitlines()
    assert lines[:2] == [r"\begin{tabular}{llrrrrrrr}", r"\toprule"]
    assert lines[2].startswith(r"my\_BLEU &  & a\_b & 50\%\&more & \textbackslash{}input\{x\} & ")
    assert lines[4].startswith(
        r"{[}news{]} & en-zh\_Hans & $-$1.00 $\pm$ 0.50\rlap{$^{\dagger}$} & "
        r"0.00 $\pm$ 0.50\rlap{$^{*\dagger}$} & "
    )
    assert lines[7:9] == [
        r"\midrule",
        r"Mean &  & $-$1.00 & 0.00 & 1.00 & 2.00 & 3.00 & 4.00 & 5.00 \\",
    ]
    assert lines[-1] == r"% my_BLEU: model:a_b \end{document}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("fonts", ["", r"\usepackage[T1]{fontenc}"])
def test_the_table_compiles_and_shows_each_name(tmp_path, fonts):
    (tmp_path / "table.tex").write_text(table().as_latex(), "utf-8")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}{fonts}\pdfpagewidth=50cm"
        r"\begin{document}\begin{table}\input{table}\caption{End}\end{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Missing character" not in (tmp_path / "paper.log").read_text("latin-1")
    if fonts and shutil.which("pdftotext"):  # The default fonts draw _ as a rule, and not as text.
        text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path).decode()
        assert [name for name in [*NAMES[:-2], *SETS, "End"] if name not in text] == []
