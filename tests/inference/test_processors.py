"""Test plug-in logits processors, and the other options of search, through the public functions."""

import math

import httpx
import pytest

import nmt as library
from nmt import NmtError, Translator
from nmt.inference import bulk
from nmt.inference.options import Options
from nmt.model.folder import ModelFolder
from tests.helpers import MICRO, demo_lines, forget_plugins, write_lines

# This plug-in makes the model write one word a number of times.
PARROT = """
import nmt

@nmt.register("processor", "parrot")
def parrot(scores, outputs, sources, vocabulary, word: str = "Hund", times: int = 2):
    wanted = vocabulary.target.index("▁" + word)
    forced = scores.new_full(scores.shape, -1000.0)
    for row, output in enumerate(outputs):
        forced[row, wanted if len(output) < times else vocabulary.eos_id] = 0
    return forced
"""
WITH = "--user-dir mine search.processors=[parrot] search.parts.parrot.times=3"
SENTENCE = "The dog sees the ball."


@pytest.fixture
def parrot(trained):
    write_lines(trained.root / "mine/parrot.py", [PARROT])
    return trained


@pytest.fixture(scope="module")
def translator(trained_original):
    return Translator.load(trained_original / "runs/mine/best")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--sampling",
        "--model runs/mine/best --model runs/mine/last",
        pytest.param("--shortlist --corpus demo --run mine", marks=pytest.mark.slow),
        pytest.param("--devices 2", marks=pytest.mark.slow),
    ],
)
def test_generate_follows_a_processor(parrot, options):
    assert parrot(f"generate --input - {WITH} {options}", SENTENCE).stdout == "Hund Hund Hund\n"


def test_documents_and_the_server_follow_a_processor(parrot):
    write_lines(parrot.root / "a.txt", [SENTENCE])
    parrot(f"translate a.txt -o b.txt {WITH}")
    assert (parrot.root / "b.txt").read_text() == "Hund Hund Hund\n"
    folders = {"workdir": parrot.root, "user_dir": parrot.root / "mine"}
    with library.serve(port=0, processors=["parrot"], **folders) as server:
        question = {"q": SENTENCE, "source": "en", "target": "de"}
        answer = httpx.post(f"{server.url}/translate", json=question, trust_env=False).json()
    assert answer["translatedText"] == "Hund Hund"


@pytest.mark.slow
def test_a_run_stores_its_processor_as_its_models_default(parrot):
    parrot(f"train --run own {MICRO} train.max_steps=1 {WITH}")
    assert parrot("generate --user-dir mine --input -", SENTENCE).stdout == "Hund Hund Hund\n"
    once = "generate --user-dir mine --input - search.parts.parrot.times=1"
    assert parrot(once, SENTENCE).stdout == "Hund\n"
    told = parrot("export --user-dir mine --format ctranslate2 -o out").stderr
    assert "does not follow the model's search.processors" in told
    forget_plugins()
    assert "--user-dir" in parrot.fails("generate --input -", SENTENCE)
    parrot("generate --input - search.processors=[] search.max_len_b=1", SENTENCE)


def test_a_class_is_made_once_and_sees_the_source_and_its_output(translator):
    made, seen = [], []

    @library.register("processor", "watch")
    class Watch:
        def __init__(self, size: int = 1):
            made.append(size)

        def __call__(self, scores, outputs, sources, vocabulary):
            sides = (vocabulary.source, sources[0]), (vocabulary.target, outputs[0])
            seen.append(tuple("".join(pieces[n] for n in ids) for pieces, ids in sides))
            sources[0].clear()  # This must not reach the search.

    for parts in ({}, {}, {"watch": {"size": 2}}):
        (text,) = translator.translate([SENTENCE], beam=1, processors=["watch"], parts=parts)
    assert made == [1, 2] and [text] == translator.translate([SENTENCE], beam=1)
    assert seen[-1] == tuple(f" {each}".replace(" ", "▁") for each in (SENTENCE, text))


def test_no_language_token_counts_as_output(many):
    lengths = []
    library.register("processor", "count")(lambda _, outputs, *__: lengths.append(len(outputs[0])))
    translator, languages = Translator.load(many.run("many") / "best"), {"source_lang": "en"}
    ((found,),) = translator.alternatives(
        [SENTENCE], target_lang="de", beam=1, processors=["count"], min_len=12, **languages
    )
    assert lengths[-1] == len(found.tokens) - 1 >= 12


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scores, *_: scores[0], "returned \\[700\\]"),
        (lambda scores, *_: scores[:, 9999], "processor bad: IndexError.*test_processors.py"),
        (lambda scores, *_: scores.fill_(-math.inf), "some token must stay allowed"),
        (lambda scores, *_: scores.fill_(math.nan), "no score may be NaN"),
    ],
)
@pytest.mark.parametrize("search", [{}, {"sampling": True}, {"diverse_beam_groups": 2}])
def test_a_faulty_processor_is_named(translator, function, message, search):
    library.register("processor", "bad")(function)
    with pytest.raises(NmtError, match=message):
        translator.translate([SENTENCE], processors=["bad"], **search)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"processors": ["nothing"]}, "no processor named nothing"),
        ({"parts": {"nothing": {"size": 1}}}, "nothing.size"),
        ({"diverse_beam_groups": 3}, "search.beam=6"),
        ({"diverse_beam_groups": 2, "sampling": True}, "cannot go with sampling"),
        ({"diverse_beam_groups": 2, "glossary": {"dog": "Hund"}}, "cannot go with `glossary`"),
        ({"min_len": 5000}, "at most 1,023 tokens"),
    ],
)
def test_settings_that_cannot_work_are_refused(translator, search, message):
    with pytest.raises(NmtError, match=message):
        translator.translate([SENTENCE], **search)


def test_diverse_alternatives_share_fewer_words(translator):
    def distinct_words(**search):
        found = translator.alternatives(demo_lines("test.en")[:10], nbest=4, **search)
        return sum(len({word for each in own for word in each.text.split()}) for own in found)

    assert distinct_words(diverse_beam_groups=4, diverse_beam_strength=5) > distinct_words()


def test_a_document_is_translated_again_if_its_processor_was_edited(parrot):
    write_lines(parrot.root / "a.txt", [SENTENCE])
    for word in ("Hund", "Ball"):
        write_lines(parrot.root / "mine/parrot.py", [PARROT.replace("Hund", word)])
        forget_plugins()
        parrot(f"translate a.txt -o b.txt {WITH}")
        assert (parrot.root / "b.txt").read_text().count(word) == 3


def test_an_interrupted_job_starts_again_if_its_processor_was_edited(parrot):
    folder, fingerprints = ModelFolder(parrot.run("mine") / "best"), set()
    for code in (PARROT, PARROT.replace("1000", "999")):
        write_lines(parrot.root / "mine/parrot.py", [code])
        library.registry.load_user_dir(parrot.root / "mine")
        languages = folder.languages.choose(None, None, library.Reporter())
        options = Options.checked(folder.config.search, {"processors": ["parrot"]}, languages)
        fingerprints.add(bulk.fingerprint_of(bulk.BulkJob([folder], options), [], None))
    assert len(fingerprints) == 2
