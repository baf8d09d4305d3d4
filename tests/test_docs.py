"""Run what the manual shows, page by page, with training cut down."""

import argparse
import contextlib
import importlib
import re
import shlex
import shutil
import subprocess
from unittest import mock

import docx
import huggingface_hub
import pytest
import torch
from huggingface_hub.cli import hf

import nmt as nmt_package
from docs import make_commands, make_settings
from nmt import parts
from nmt.config.settings import Config
from nmt.config.validation import settings_of
from nmt.corpus import prepare
from nmt.inference import teacher_choice
from reproduce.stand_ins import wmt14_files, write_treebanks
from tests.corpus import test_public_data as public
from tests.corpus.server import serving
from tests.documents import samples
from tests.formats.forms import workbook
from tests.helpers import MICRO, ROOT, demo_lines, forget_plugins, write_lines
from tests.interop.common import learn_pieces, pieces_of
from tests.interop.published import NLLB_CODES, make_published
from tests.interop.stand_ins import stand_in, write_token_files
from tests.mining.test_models import make_bert
from tests.scoring.tiny_comet import make_comet
from tests.three_languages import write_three

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MULTI30K_PARTS = {"val": "valid", "test_2016_flickr": "test"}
MULTI30K_PARTS |= dict.fromkeys(["few", "two", "three", "five"], "train")
MANY_RUNS = ("results.md", "sweeps.md", "long-runs.md")
SHORT = "train.max_steps=2 search.max_len_b=2"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def write_treebank_stand_ins(cli):
    wsj, parsed = write_treebanks(cli.root / "treebank")
    for split in ("train", "valid", "test"):
        shutil.copytree(wsj / "00", cli.root / "gum" / split)
    shutil.copy(parsed, cli.root)


def stand_in_for_downloads(cli, monkeypatch):
    """Give a corpus without a mirror small archives in place of WMT14's."""
    fetch_all = prepare.fetch_all

    def fetch(downloads, mirror, reporter):
        if mirror or not all(each.checksum for each in downloads.values()):
            return fetch_all(downloads, mirror, reporter)
        archives = wmt14_files()
        for name in downloads:
            (cli.root / name).write_bytes(archives[name])
        return {name: cli.root / name for name in downloads}

    monkeypatch.setattr(prepare, "fetch_all", fetch)
    monkeypatch.setattr(prepare, "check_free_space", lambda needs: None)


def stand_in_for_foreign_models(cli, monkeypatch):
    """Make small models in place of the fairseq and published ones that the examples name."""
    pieces = pieces_of(learn_pieces(cli.root / "spm.model", "en", "de"))
    _, checkpoint = stand_in(vocab_size=len(pieces) + 4)
    torch.save(checkpoint, cli.root / "checkpoint_best.pt")
    for lang in ("en", "de"):
        write_lines(cli.root / f"data-bin/dict.{lang}.txt", [f"{piece} 1" for piece in pieces])
        write_token_files(cli.root / "data-bin", f"test.en-de.{lang}", [[9, 8, 2]])

    def download(name, **_):
        folder = cli.root / (family := "nllb" if "nllb" in name else "t5").upper()
        if not folder.exists():
            make_published(folder, family)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr("tests.interop.published.NLLB_CODES", [*NLLB_CODES, "yor_Latn"])


def stand_in_for_comet(cli, monkeypatch):
    make_comet(cli.root / "judge", "unified_metric")  # This kind can do without a reference.
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, file: cli.root / "judge" / file
    )


def write_documents(cli):
    """Write Word files in English, and their German translation under two languages' codes."""
    for code, name in {"en": "train.en", "de": "train.de", "yo": "train.de"}.items():
        (cli.root / code).mkdir()
        for first in range(300, 420, 20):
            document = docx.Document()
            for start in range(first, first + 20, 2):
                document.add_paragraph(" ".join(demo_lines(name)[start : start + 2]))
            document.save(cli.root / code / f"report {first}.docx")
    write_lines(cli.root / "words.csv", ["English,Yoruba", "dog,Hund; Köter"])


def stand_in_for_public_data(request, monkeypatch):
    """Let a local server answer as OPUS and the host of FLORES do."""
    stack = contextlib.ExitStack()
    request.addfinalizer(stack.close)
    server = stack.enter_context(serving({"flores200_dataset.tar.gz": public.flores()}))
    for code in ("de", "yo"):
        public.offer(server, public.entry(server, "Tatoeba", 30, source=code), pair=("en", code))
        path = f"/OPUS-Tatoeba/v1/moses/{code}-en.txt.zip"
        server.files[path] = public.zipped("Tatoeba", public.BOOKS, ("en", code))
    monkeypatch.setenv("NMT_OPUS_API", f"{server.url}/opusapi/")
    monkeypatch.setattr("nmt.corpus.public._FLORES_FOLDER", server.url)


def write_tagged(cli, pairs):
    labels = [" ".join("VERB" if w.endswith("s") else "X" for w in s.split()) for s, _ in pairs]
    rows = ((*pair, "0.5", own) for pair, own in zip(pairs, labels, strict=True))
    write_lines(cli.root / "tagged.tsv", map("\t".join, [("en", "de", "quality", "pos"), *rows]))
    write_lines(cli.root / "news.en", [pairs[0][0]])
    write_lines(cli.root / "news.pos", labels[:1])


def upload(cli, arguments):
    """Run the Hub's own client up to the calls that would reach the Hub."""
    with contextlib.chdir(cli.root), mock.patch("huggingface_hub.cli.upload.get_hf_api") as api:
        hf.app(arguments, standalone_mode=False)
    assert (cli.root / api().upload_folder.call_args.kwargs["folder_path"] / "README.md").exists()


def run_nmt(cli, words, stdin=None):
    if words[0] == "distill" and "--teacher-beam" not in words:
        words += ["--teacher-beam", "1"]
    if words[0] in ("train", "distill") and "--print-config" not in words:
        if "--max-update" in words:
            del words[words.index("--max-update") :]
        # A page raises the limit of a run that it continues.
        is_longer = "--corpus" not in words and any("max_epochs" in word for word in words)
        words += SHORT.replace("steps=2", "steps=4" if is_longer else "steps=2").split()
        words += [] if "--init-from" in words else MICRO.split()
    if words[0] in ("generate", "translate"):
        words += ["search.max_len_b=2"]
    if words[0] == "serve":  # The tests listen on loopback only, and stop at once.
        words = [*(word.replace("0.0.0.0", "127.0.0.1") for word in words), "--port", "0"]
        with (
            mock.patch("nmt.Server.wait", side_effect=KeyboardInterrupt),
            mock.patch("signal.signal"),
        ):
            cli(words)
        return
    assert "makes no use of" not in cli(words, stdin).stderr


class ParsedError(Exception):
    """This ends a benchmark once it has accepted its arguments."""


def check_arguments(benchmark, arguments):
    """A benchmark is too long to run here, so it runs only until it has parsed its arguments."""

    def parse_and_stop(parser):
        _, unknown = parser.parse_known_args(arguments)
        assert not unknown
        raise ParsedError

    module = importlib.import_module(benchmark)
    assert module.argparse is argparse  # A benchmark without a parser would run to its end.
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(argparse.ArgumentParser, "parse_intermixed_args", parse_and_stop),
        pytest.raises(ParsedError),
    ):
        module.main()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [(["data"], SystemExit), (["data", "t5", "--splot", "valid"], AssertionError)],
)
def test_a_benchmark_with_wrong_arguments_would_be_noticed(arguments, error):
    with pytest.raises(error):
        check_arguments("benchmarks.tags", arguments)


def run_line(cli, line, public_data):
    words = shlex.split(line, comments=True)
    if any(word.startswith("multi30k") for word in words) and words[1] == "prepare":
        words += ["--mirror", public_data() / "multi30k"]
    match words:
        case ["nmt", *arguments]:
            run_nmt(cli, arguments)
        case ["echo", text, "|", "nmt", *arguments]:
            run_nmt(cli, arguments, text)
        case ["make", *arguments]:  # Targets have tests of their own.
            subprocess.run(["make", "-n", *arguments], cwd=ROOT, check=True, capture_output=True)
            for variable in (word.partition("=")[0] for word in arguments if "=" in word):
                assert re.search(rf"\$\({variable}\b", (ROOT / "Makefile").read_text("utf-8"))
        case ["hf", *arguments]:
            upload(cli, arguments)
        case ["python", "-m", benchmark, *arguments]:
            check_arguments(benchmark, arguments)
        case _:
            pytest.fail(f"no way to run: {line}")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def as_case(page):
    marks = [pytest.mark.slow] if page.name in MANY_RUNS else []
    return pytest.param(page, id=name_of(page), marks=marks)


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if blocks(page)])
def test_the_examples_work(nmt, page, request, monkeypatch):
    write_three(nmt.root / "corpus", train=200, valid=5, test=5)
    for name, split in MULTI30K_PARTS.items():
        for file in (nmt.root / "corpus").glob(f"{split}.*"):
            shutil.copyfile(file, nmt.root / f"{name}{file.suffix}")
        shutil.copyfile(nmt.root / f"{name}.fr", nmt.root / f"{name}.cs")
    for name in ("src.en", "ref.de"):
        segments = [f'<seg id="1">{demo_lines("test" + name[3:])[0]}</seg>']
        kind = f"{name[:3]}set"
        lines = [f"<{kind}>", '<doc docid="a">', *segments, "</doc>", f"</{kind}>"]
        write_lines(nmt.root / f"newstest2014-deen-{name}.sgm", lines)
    pairs = list(zip(demo_lines("train.en")[:200], demo_lines("train.de"), strict=False))
    for name in ("pairs.tsv", "swiss.tsv"):
        write_lines(nmt.root / name, map("\t".join, pairs))
    (nmt.root / "translations.xlsx").write_bytes(workbook([("English", "German"), *pairs]))
    (nmt.root / "messages.po").write_text(samples.PO)
    (nmt.root / "page.html").write_text(samples.HTML)
    write_lines(nmt.root / "site/index.md", ["# A dog", "", pairs[0][0]])
    write_lines(nmt.root / "terms.tsv", ["dog\tPudel"])
    write_lines(nmt.root / "mono.de", demo_lines("test.de")[:20])
    write_lines(nmt.root / "mono.en", demo_lines("test.en")[20:40])
    # A teacher of two updates writes nothing that is fit to learn from.
    monkeypatch.setattr(teacher_choice, "why_degenerate", lambda source, translation: None)
    stand_in_for_downloads(nmt, monkeypatch)
    examples = "".join(text for _, text in blocks(page))
    if re.search("--treebank|--wsj", examples):
        write_treebank_stand_ins(nmt)
    if re.search("nmt import|--init-from", examples):
        stand_in_for_foreign_models(nmt, monkeypatch)
    if " en/ " in examples:
        write_documents(nmt)
    if "--opus" in examples:
        stand_in_for_public_data(request, monkeypatch)
    if "LaBSE" in examples:
        make_bert(nmt.root / "sentence-transformers/LaBSE")
    if "tagged.tsv" in examples:
        write_tagged(nmt, pairs)
    if "comet" in examples:
        stand_in_for_comet(nmt, monkeypatch)
    namespace = {}
    for language, text in blocks(page):
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_line(nmt, line, lambda: request.getfixturevalue("public_data"))
        elif named := re.match(r"# (\S+\.(py|yaml))\n", text):  # A file for the reader to save.
            write_lines(nmt.root / named[1], [text])
            forget_plugins()  # The reader's next command is a new process, which would find it.
        elif language == "python":
            with contextlib.chdir(nmt.root):
                exec(text.replace('"train.max_steps": 500', '"train.max_steps": 2'), namespace)
        elif language == "bash":  # Check a Slurm script's syntax, and run its nmt command.
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
            run_nmt(nmt, re.search(r"(?:-m -- nmt_cli|nmt) (train .*)", text)[1].split())
        else:
            assert language == "text"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_named_settings_exist(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)
    keys = set(settings_of(Config))
    sections = "|".join({key.split(".")[0] for key in keys})
    named = re.findall(rf"`((?:{sections})\.[a-z_0-9]+)[`=]", text)
    assert {key for key in named if not re.search(r"\.(py|json|safetensors|en|de)$", key)} <= keys


def test_the_architecture_names_only_files_that_exist():
    text = (ROOT / "docs/explanation/architecture.md").read_text("utf-8")
    named = re.findall(r"`([\w/]+\.py)`", text)
    sources = [path for package in ("nmt", "nmt_cli") for path in (ROOT / package).rglob("*.py")]
    sources += (ROOT / "tests").glob("test_*.py")
    assert named
    assert [name for name in named if not any(path.match(name) for path in sources)] == []


def test_the_python_reference_has_each_public_class_and_part():
    """Sphinx finds the functions of `nmt` by itself, but these are listed."""
    text = (ROOT / "docs/reference/python.rst").read_text("utf-8")
    listed = " ".join(re.findall(r"(?:autoclass::|autoexception::|:members:) (.+)", text))
    names = [*filter(lambda name: name[0].isupper(), nmt_package.__all__), *parts.__all__]
    assert set(names) - set(re.findall(r"\w+", listed)) == set()


@pytest.mark.parametrize("maker", [make_settings, make_commands])
def test_the_generated_pages_are_current(maker):
    assert maker.PAGE.read_text("utf-8") == maker.render(), "run `make docs`"
