"""`nmt translate` takes folders: their files share the model, and their links keep working."""

import json
import shutil
import subprocess
import sys

import pytest

import nmt
from nmt.documents.translator_adapter import TranslatorModel
from nmt.inference.translator import Translator
from tests.helpers import ROOT

SITE = {
    "site/index.md": "# Start\n\nRead [this](guide/water.md#clean-water) and [that](guide/#air).\n",
    "site/guide/water.md": "# Guide\n\n## Clean water\n\n## Other\n\n![A well](../well.png)\n",
    "site/guide/index.md": "# Air\n",
    "site/well.png": b"\x89PNG\0",
    "site/robots.txt": "Disallow: /private pages\n",
    "site/mkdocs.yml": "site_name: The site\n",
    "site/data.json": '{"colour": "red", "size": 3}',
    "site/ui.json": '{"a": "Open the door"}',
    "site/locales/en.json": '{"a": "yes"}',
    "site/res/layout.xml": "<LinearLayout/>",
    "site/res/values.xml": '<resources><string name="a">Go</string></resources>',
    "site/messages.pot": 'msgid "Go"\nmsgstr ""\n',
    "site/.git/notes.md": "A secret\n",
}


def names_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_is_translated_with_working_links_and_its_other_files(shouting):
    shouting.write({**SITE, "private.md": "A secret\n"})
    (shouting.root / "site/link.md").symlink_to("../private.md")
    notes = shouting("translate site -o de --review r.jsonl").stderr
    names = {name[5:].replace(".pot", ".po") for name in SITE if ".git" not in name}
    assert names_in(shouting.root / "de") == names and "Leaving out the link site/link.md" in notes
    sources = {each if isinstance(each, bytes) else each.encode() for each in SITE.values()}
    copies = {"well.png", "robots.txt", "mkdocs.yml", "data.json", "res/layout.xml"}
    assert {
        name for name in names if (shouting.root / "de" / name).read_bytes() in sources
    } == copies
    assert '## <a id="clean-water"></a>CLEAN WATER\n\n## OTHER' in shouting.read(
        "de/guide/water.md"
    )
    assert shouting.read("de/guide/index.md") == '# <a id="air"></a>AIR\n'
    places = [json.loads(line)["place"] for line in shouting.read("r.jsonl").splitlines()]
    assert "site/guide/water.md, line 3" in places

    shouting("translate site/guide/water.md -o de/guide/water.md")
    assert "clean-water" in shouting.read("de/guide/water.md")
    shouting.write({"de/well.png": b"a German picture"})
    assert "Translated 0 sentences" in shouting("translate site -o de").stderr
    assert shouting.read("de/well.png") == "a German picture"


def test_a_single_page_keeps_the_anchors_that_its_neighbours_link_to(shouting):
    shouting.write({"a.md": "[A](b.md#fish-chips) [B](b.md#fish--chips)", "b.md": "# Fish & chips"})
    shouting("translate b.md -o de/b.md")
    assert (
        shouting.read("de/b.md") == '# <a id="fish--chips"></a><a id="fish-chips"></a>FISH & CHIPS'
    )


def test_the_files_share_one_model_and_its_batches(trained, monkeypatch):
    calls, load, translate = [], Translator.of, TranslatorModel.translate
    monkeypatch.setattr(Translator, "of", lambda *given: calls.append("load") or load(*given))
    monkeypatch.setattr(
        TranslatorModel,
        "translate",
        lambda own, some: calls.append(len(some)) or translate(own, some),
    )
    (trained.root / "in").mkdir()
    files = {"a.md": "A dog.", "in/b.html": '<p lang="en">A cat.</p>', "in/c.txt": "A dog. A ball."}
    for name, text in files.items():
        (trained.root / name).write_text(text)
    inputs = [trained.root / "a.md", trained.root / "in"]
    result = nmt.translate(inputs, output=trained.root / "out", workdir=trained.root)
    assert calls == [3, "load"] and len(result.sentences) == 4
    assert result.files == [trained.root / "out" / name for name in files]


def test_a_damaged_file_is_named_and_stops_no_other(shouting):
    plurals = "{a, select, x {X} y {Y} other {Z}} " * 6
    files = {"in/a.docx": b"PK", "in/b.md": "Go.", "in/c.txt": plurals, "in/d.md": "Run."}
    shouting.write(files | {"in/e.md": "Stay.", "out/e.md": "Somebody's own"})
    errors = shouting.fails("translate in -o out --review r.csv")
    assert "3 of 5 files failed: in/a.docx, in/e.md, in/c.txt" in errors
    assert "in/a.docx is damaged" in errors and "RUN." in shouting.read("r.csv")
    assert names_in(shouting.root / "out") == {"b.md", "d.md", "e.md"}
    assert shouting.read("out/e.md") == "Somebody's own"


def test_translations_within_the_folder_are_not_translated_again(shouting):
    shouting.write({"in/a.md": "Go.", "in/a.png": b"\0", "in/m.tsv": "en\tde\nGo.\tGeh.\n"})
    for output in ("de", "at", "de"):
        shouting(f"translate in -o in/{output} --memory in/m.tsv")
        assert names_in(shouting.root / "in" / output) == {"a.md", "a.png"}


@pytest.mark.parametrize(
    ("kept", "translations"),
    [
        ("i18n/en.txt", "i18n/de.txt i18n/pt-BR.txt i18n/zh-Hant.txt i18n/zh-cn.txt i18n/fil.txt"),
        ("app_en_US.txt", "app_fr.txt app_de_CH.txt"),
        ("en/a.md", "fr/a.md fr/only.md fr/a.png"),
        ("page.md", "page.fr.md"),
        ("values/a.txt values-night/a.txt", "values-fr/a.txt values-pt-rBR/a.txt"),
        ("a.md guide/b.md", "fr/a.md fr/guide/b.md fr/legal.md"),
        ("index.md it/index.md it/vpn.md user.md user-id.md new/index.md de.txt a.ts a.cs", ""),
    ],
)
def test_other_peoples_translations_are_known_by_their_names(shouting, kept, translations):
    shouting.write({f"in/{name}": "Go." for name in f"{kept} {translations}".split()})
    notes = shouting("translate in -o out").stderr
    assert names_in(shouting.root / "out") == set(kept.split())
    assert ("a translation already" in notes) == bool(translations)


def test_a_named_file_and_a_catalogue_are_translated_whatever_their_names(shouting):
    catalogue = 'msgid "Go"\nmsgstr ""\n'
    shouting.write({"in/en/a.txt": "Go.", "in/de/a.txt": "Run.", "in/de/b.po": catalogue})
    shouting("translate in in/de/a.txt -o out")
    assert shouting.read("out/de/a.txt") == "RUN." and '"GO"' in shouting.read("out/de/b.po")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("in -o in", "is one of the inputs"),
        ("in/a.md -o in", "would overwrite one of the inputs"),
        ("in -o out.md", "Give --output a folder"),
        ("in -o out --format text", "is for files that you name"),
        ("in in/missing.md -o out", "missing.md: No such file"),
        ("raw -o out", "raw holds no file to translate"),
        ("two -o out", "would both become out/a.po"),
    ],
)
def test_a_refusal_writes_nothing(shouting, arguments, problem):
    shouting.write({"in/a.md": "Go.", "two/a.po": "", "two/a.pot": ""})
    assert problem in shouting.fails(f"translate {arguments}")
    assert not list(shouting.root.glob("out*")) and shouting.read("in/a.md") == "Go."


@pytest.mark.slow
def test_the_site_of_the_translated_manual_builds_without_a_broken_link(trained):
    for name in ("docs", "conf"):
        shutil.copytree(ROOT / name, trained.root / "en" / name)
    for name in ("README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, trained.root / "en")
    trained("translate en -o de --beam 1 search.max_len_b=10")
    command = [sys.executable, "-m", "sphinx", "-qW", "--conf-dir", "docs", ".", "build"]
    built = subprocess.run(command, cwd=trained.root / "de", capture_output=True, text=True)
    assert not built.returncode, built.stderr
