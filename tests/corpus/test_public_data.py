"""A local server answers as OPUS's documentation says. No test reaches the real one."""

import io
import json
import tarfile
import zipfile

import pytest

import nmt as api
from tests.corpus.common import DEMO, dropped, pairs_of, write_pairs
from tests.corpus.server import serving
from tests.helpers import MICRO

TEXT = list(dict(DEMO).items())
BOOKS, NEWS, DEV, DEVTEST = TEXT[:30], TEXT[30:35], TEXT[40:43], TEXT[50:54]
README = """ Corpus Name: Books
     License: <a href=https://example.org>CC BY 4.0</a>

Please cite this article:
A. Writer, 2012.

These are novels.
"""


def question(source, target):
    return f"/opusapi/?source={source}&target={target}&preprocessing=moses&version=latest"


def zipped(name, pairs, codes=("en", "de"), **paperwork):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for code, lines in zip(codes, zip(*pairs, strict=True), strict=True):
            archive.writestr(f"{name}.{'-'.join(sorted(codes))}.{code}", "\n".join(lines) + "\n")
        for member, text in {f"{name}.de-en.ids": "1\n", **paperwork}.items():
            archive.writestr(member, text)
    return data.getvalue()


def flores():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for split, pairs in {"dev": DEV, "devtest": DEVTEST}.items():
            for code in ("eng_Latn", "deu_Latn", "yor_Latn", "zho_Hans", "zho_Hant"):
                side = code != "eng_Latn"
                text = "".join(f"{pair[side]}\n" for pair in pairs).encode()
                member = tarfile.TarInfo(f"./flores200_dataset/{split}/{code}.{split}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
    return data.getvalue()


def entry(server, name, pairs, version="v1", source="de", target="en"):
    url = f"{server.url}/OPUS-{name}/{version}/moses/{source}-{target}.txt.zip"
    sizes = {"size": 2, "alignment_pairs": pairs, "source_tokens": 1200, "target_tokens": ""}
    return {
        "corpus": name,
        "version": version,
        "source": source,
        "target": target,
        "url": url,
    } | sizes


def offer(server, *entries, pair=("en", "de")):
    server.files[question(*pair)] = json.dumps({"corpora": entries}).encode()


@pytest.fixture
def opus(monkeypatch):
    files = {
        "/OPUS-Books/v1/moses/de-en.txt.zip": zipped("Books", BOOKS, README=README),
        "/OPUS-News/v1/moses/de-en.txt.zip": zipped("News", NEWS, LICENSE="Free for research."),
    }
    with serving(files) as server:
        monolingual = entry(server, "Wiki", 9, target="")
        offer(server, entry(server, "News", ""), entry(server, "Books", 30), monolingual)
        monkeypatch.setenv("NMT_OPUS_API", f"{server.url}/opusapi/")
        yield server


def test_the_list_has_the_sizes_that_opus_knows(nmt, opus):
    result = nmt("corpora -s eng_Latn -t German")
    assert [line.split() for line in result.stdout.splitlines()[1:]] == [
        ["Books", "v1", "30", "?", "1,200", "2"],
        ["News", "v1", "?", "?", "1,200", "2"],
    ]
    assert "--opus Books,News" in result.stderr and not list(nmt.root.iterdir())
    assert [(each.name, each.pairs) for each in api.corpora("en", "de")] == [
        ("Books", 30),
        ("News", None),
    ]
    assert json.loads(nmt("corpora -s en -t de --json").stdout)[0]["target_words"] == 1200
    offer(opus, pair=("en", "pt_BR"))
    empty = nmt("corpora -s en -t pt-BR")
    assert not empty.stdout and "no corpus for en-pt-BR" in empty.stderr


@pytest.mark.parametrize(
    ("answer", "faults", "message"),
    [
        (None, ["busy"] * 3, "the server answered 503"),
        (None, ["other page"], "not JSON"),
        (None, ["retry after 7200"], "come back in 120 min"),
        (b'{"error": "no"}', [], "did not answer with a list"),
        (b'{"corpora": [{"source": null}]}', [], "did not answer with a list"),
    ],
)
def test_a_failing_server_gives_a_remedy(nmt, opus, answer, faults, message):
    opus.faults += faults
    opus.files |= {question("en", "de"): answer} if answer else {}
    error = nmt.fails("corpora -s en -t de")
    assert message in error and "give them as --train" in error


def test_chosen_corpora_are_fetched_through_faults_and_credited(nmt, opus):
    opus.faults += ["busy", None, "drop", None, "wrong bytes"]
    write_pairs(nmt.root / "own", TEXT[100:102])
    notes = nmt("prepare x -s en -t de --train own --opus books,News").stderr
    assert pairs_of(nmt) == TEXT[100:102] + BOOKS + NEWS and "Books v1: CC BY 4.0." in notes
    books, news = credits = api.Corpus.at(nmt.root / "data/x").credits
    assert books["citation"] == "Please cite this article: A. Writer, 2012."
    assert (news["licence"], news["licence_text"]) == ("", "Free for research.")
    nmt("prepare x --reverse")
    nmt("prepare j --join x --join x-reversed")
    assert api.Corpus.at(nmt.root / "data/j").credits == credits


def test_the_model_card_has_the_licence_and_the_citation(nmt, opus):
    nmt("prepare x -s en -t de --opus Books")
    nmt(f"train {MICRO} train.max_steps=1")
    nmt("export --format transformers --output out")
    card = (nmt.root / "out/README.md").read_text("utf-8").replace("\\", "")
    assert "Books v1. Its licence: CC BY 4.0. Please cite this article: A. Writer, 2012." in card


def test_a_corpus_keeps_its_versions_and_needs_no_server_again(nmt, opus):
    nmt("prepare x -s en -t de --opus Books")
    offer(opus, entry(opus, "Books", 99, "v2"), entry(opus, "News", 5))
    opus.requests.clear()
    assert "up to date" in nmt("prepare x -s en -t de --opus Books").stderr
    nmt("prepare x cleaning.max_words=100")
    assert not opus.requests
    nmt("prepare x --opus Books --opus News")
    assert pairs_of(nmt) == BOOKS + NEWS


def test_a_bad_name_or_download_leaves_the_corpus_as_it_was(nmt, opus):
    nmt("prepare x -s en -t de --opus Books")
    assert "Did you mean News" in nmt.fails("prepare x --opus Newz")
    path = "/OPUS-News/v1/moses/de-en.txt.zip"
    for data, message in [
        (b"<html>Maintenance</html>", "not a whole archive"),
        (opus.files[path].replace(NEWS[0][0].encode(), NEWS[0][0].upper().encode()), "not a whole"),
        (zipped("News", NEWS, ("en", "fr")), "has no language de"),
    ]:
        opus.files[path] = data
        assert message in nmt.fails("prepare x --opus News")
    offer(opus, entry(opus, "Odd", 1) | {"url": "file:///text.zip"})
    assert "no zip file's address" in nmt.fails("prepare x --opus Odd")
    assert pairs_of(nmt) == BOOKS and "up to date" in nmt("prepare x").stderr


def test_each_pair_of_languages_gets_the_corpora_that_have_it(nmt, opus):
    offer(opus, entry(opus, "News", 5, source="en", target="fr"), pair=("en", "fr"))
    opus.files["/OPUS-News/v1/moses/en-fr.txt.zip"] = zipped("News", TEXT[60:63], ("en", "fr"))
    notes = nmt("prepare x -s en -t de,fr --opus Books,News").stderr
    assert "en-de: 35 train" in notes and "en-fr: 3 train" in notes
    opus.requests.clear()
    assert "up to date" in nmt("prepare x").stderr and not opus.requests


def test_flores_gives_the_standard_sets_and_keeps_them_out_of_training(nmt):
    write_pairs(nmt.root / "own", [*BOOKS, DEVTEST[0]])
    with serving({"flores200_dataset.tar.gz": flores()}, ["drop"]) as server:
        options = f"--train own --valid flores200 --test flores200 --mirror {server.url}"
        assert "no effect" not in nmt(f"prepare x -s en -t de {options}").stderr
    assert (pairs_of(nmt, "valid"), pairs_of(nmt, "test")) == (DEV, DEVTEST)
    assert dropped(nmt) == [("overlap", 31)] and "up to date" in nmt("prepare x").stderr
    assert [credit["use"] for credit in api.Corpus.at(nmt.root / "data/x").credits] == [
        "evaluation"
    ]

    nmt(f"train {MICRO} train.max_steps=1 search.max_len_b=1")
    nmt("export --format transformers --output out")
    assert "evaluated, and not trained, on FLORES" in (nmt.root / "out/README.md").read_text(
        "utf-8"
    )

    (nmt.root / "own.fr").write_bytes((nmt.root / "own.de").read_bytes())
    assert "FLORES-200 has no language fr" in nmt.fails(f"prepare y -s en -t fr {options}")
    assert "test pairs for en-de only" in nmt(f"prepare y -s en -t de,fr {options}").stderr


def test_the_users_own_files_of_that_name_come_first(nmt):
    write_pairs(nmt.root / "own", BOOKS)
    write_pairs(nmt.root / "flores200", NEWS)
    nmt("prepare x -s en -t de --train own --test flores200 --mirror .")
    assert pairs_of(nmt, "test") == NEWS
