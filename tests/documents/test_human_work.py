"""`nmt translate` keeps people's work in an existing output, and names the prose it leaves."""

import resource
import shutil

import polib
import pytest

import nmt
from nmt.documents.translator_adapter import TranslatorModel
from nmt.storage.files import cache_folder
from tests.helpers import Cli, finish, snapshot

TEMPLATE = 'msgid "The dog sleeps."\nmsgstr ""\n\nmsgid "The cat sees a ball."\nmsgstr ""\n'
GERMAN = (
    'msgid ""\nmsgstr "Language: de\\n"\n\n'
    '# Checked.\nmsgid "The dog sleeps."\nmsgstr "Der Dackel döst."\n'
)


@pytest.fixture
def files(trained):
    (trained.root / "a.pot").write_text(TEMPLATE)
    (trained.root / "a.md").write_text("The dog sleeps.\n")
    return trained


def test_a_persons_catalogue_survives_every_later_run(files):
    (output := files.root / "de.po").write_text(GERMAN)
    assert (
        "Kept 1 translation that de.po" in files("translate a.pot -o de.po --review r.csv").stderr
    )
    merged, review = output.read_text(), (files.root / "r.csv").read_text()
    first, second = polib.pofile(merged)
    assert (first.msgstr, first.tcomment, first.fuzzy) == ("Der Dackel döst.", "Checked.", False)
    assert second.msgstr and second.fuzzy and second.msgstr in review
    for options in ("", "--beam 1", "--force", "--review r.csv"):
        files(f"translate a.pot -o de.po {options}")
        assert (output.read_text(), (files.root / "r.csv").read_text()) == (merged, review)


def test_flagged_drafts_are_named_where_a_second_run_could_not_list_them(files):
    (files.root / "a.pot").write_text('msgid "The dog sees 1234 lamps."\nmsgstr ""\n')
    assert "add --review" in files("translate a.pot -o drafts.po").stderr
    files("translate a.pot -o drafts.po --review r.csv")
    assert "1234 lamps" in (files.root / "r.csv").read_text()
    (files.root / "de.po").write_text('msgid ""\nmsgstr "Language: de\\n"\n')
    notes = files("translate a.pot -o de.po").stderr
    assert "The flagged ones are in a.pot, line 1." in notes and "--review" not in notes


def test_translations_that_came_from_another_catalogue_survive_too(files):
    (files.root / "old.po").write_text(GERMAN)
    files("translate old.po -o de.po")
    files("translate a.pot -o de.po --beam 1")
    assert "Dackel" in (files.root / "de.po").read_text()


def test_nmts_own_drafts_are_kept_until_the_settings_change(files):
    files("translate a.pot -o de.po")
    (files.root / "a.pot").write_text(f'{TEMPLATE}\nmsgid "A ball."\nmsgstr ""\n')
    assert "Translated 1 sentence" in files("translate a.pot -o de.po").stderr
    (files.root / "terms.tsv").write_text("dog\tZug\n")
    assert "Translated 3 sentences" in files("translate a.pot -o de.po --glossary terms.tsv").stderr
    assert "Zug" in (files.root / "de.po").read_text()


@pytest.mark.parametrize("content", [GERMAN.replace(": de", ": fr"), "Dear diary\n"])
def test_what_cannot_be_merged_is_replaced_only_by_force(files, content):
    (output := files.root / "out.po").write_text(content)
    errors = files.fails("translate a.pot -o out.po")
    assert "cannot be merged into out.po" in errors and "Translating" not in errors
    assert output.read_text() == content
    files("translate a.pot -o out.po --force")
    assert len(polib.pofile(str(output)).fuzzy_entries()) == 2


@pytest.mark.parametrize("edited", ["b.md", "r.csv"])
def test_a_file_without_a_history_or_an_edited_review_is_replaced_only_by_force(files, edited):
    command = "translate a.md -o b.md --review r.csv"
    files(command)
    files(command)
    written = (path := files.root / edited).read_bytes()
    path.write_bytes(written + b"Corrected.\n")
    for history in cache_folder().glob("documents/*.history"):
        history.unlink()
    before, errors = snapshot(files.root), files.fails(command)
    assert f"{edited} was edited" in errors and "--force" in errors and "Translating" not in errors
    assert snapshot(files.root) == before
    files(f"{command} --force")
    assert path.read_bytes() == written


def test_an_unedited_or_empty_output_is_replaced_from_anywhere(files, tmp_path):
    (files.root / "b.md").touch()
    files("translate a.md -o b.md")
    (other := tmp_path / "other").mkdir()
    before = shutil.move(files.root / "b.md", other / "moved.md").read_text()
    (other / "c.md").write_text("The cat sees a ball.\n")
    Cli(other)(f"translate c.md -o moved.md --model {files.root}/runs/mine/best")
    assert (other / "moved.md").read_text() != before


@pytest.mark.parametrize(("source", "name"), [("a.md", "b.md"), ("a.pot", "de.po")])
def test_an_edit_during_the_translation_is_kept(files, monkeypatch, source, name):
    output, translate = files.root / name, TranslatorModel.translate

    def edit_and_translate(self, sentences):
        output.write_text(GERMAN)
        return translate(self, sentences)

    files(f"translate {source} -o clean{output.suffix}")
    monkeypatch.setattr(TranslatorModel, "translate", edit_and_translate)
    with pytest.raises(nmt.NmtError, match="was changed while nmt was translating"):
        nmt.translate(files.root / source, output=output, workdir=files.root, force=True)
    assert output.read_text() == GERMAN
    new, clean = output.with_stem(f"{output.stem}.new"), output.with_stem("clean")
    assert new.read_text() == clean.read_text()


def test_a_review_that_does_not_fit_on_the_disk_leaves_the_translation(files):
    def limit_the_size_of_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    (files.root / "a.md").write_text("The dog sleeps.\n\n" * 30)
    command = "translate a.md -o b.md --review r.xlsx"
    code, errors = finish(files.start(command, preexec_fn=limit_the_size_of_files))
    assert code == 1 and "Error: r.xlsx: File too large" in errors and "Traceback" not in errors
    assert len((files.root / "b.md").read_text().split("\n\n")) > 29
    assert not (files.root / "r.xlsx").exists()


def test_prose_that_is_left_is_counted_and_named(files):
    unit = "\n<trans-unit><source>The dog <ph><sub>A ball</sub></ph></source></trans-unit>"
    (files.root / "a.xlf").write_text(f'<xliff version="1.2"><file>{unit * 2}</file></xliff>')
    errors = files("translate a.xlf -o b.xlf").stderr
    assert "Left 2 passages of a.xlf untranslated:\n  line 2, line 3: the text in a <sub>" in errors
    with pytest.warns(UserWarning, match="Left 2 passages"):
        result = nmt.translate(files.root / "a.xlf", output=files.root / "c", workdir=files.root)
    assert [each.place for each in result.untranslated] == ["line 2", "line 3"]


def test_a_file_that_states_another_source_language_is_refused(files):
    (files.root / "a.xlf").write_text('<xliff version="2.0" srcLang="fr"/>')
    assert (
        "a.xlf says that it is in fr. The model translates from en, and not from fr. Choose a "
        "model that fits, or if the file is wrong, overrule it with --source-lang."
    ) in files.fails("translate a.xlf -o b.xlf")
    (files.root / "fr.pot").write_text(f'msgid ""\nmsgstr "X-Source-Language: fr\\n"\n\n{TEMPLATE}')
    assert "fr.pot says that it is in fr." in files.fails("translate fr.pot -o b.po")
    assert "says" not in files.fails("translate a.pot -o b.po -t fr")
