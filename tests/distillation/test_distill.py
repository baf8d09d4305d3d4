"""Test `nmt distill`, from the teacher's translations to the student's folder."""

import itertools
import json
import os
import shutil

import pytest
import sacrebleu
import torch

import nmt as library
from nmt.config.sections.search import SearchConfig
from nmt.distillation import student
from nmt.inference import bulk
from nmt.inference.options import Options
from nmt.inference.segments import HIT_LIMIT, WROTE_UNK, Translation
from nmt.inference.teacher_choice import choose_target
from nmt.model.folder import ModelFolder
from nmt.model.weights import read_weights
from tests.helpers import (
    MICRO,
    Cli,
    demo_lines,
    finish,
    snapshot,
    wait_until,
    write_demo,
    write_lines,
)

STUDENT = f"{MICRO} train.max_steps=12 train.save_every=4 search.max_len_b=3"
DISTILL = f"distill --teacher runs/mine/best --teacher-beam 3 {STUDENT}"


@pytest.fixture
def school(trained):
    """Add the corpus `few`, and more English text, which has a line of each held-out set."""
    write_demo(trained.root / "few", train=60, valid=6, test=6)
    trained("prepare few -s en -t de --train few/train --valid few/valid --test few/test")
    held_out = demo_lines("valid.en")[0], "  " + demo_lines("test.en")[1].lower().rstrip(".")
    write_lines(trained.root / "mono.en", [*demo_lines("train.en")[60:80], "", *held_out])
    return trained


def distilled(cli, name):
    (path,) = cli.root.glob(f"data/*-distilled-*/{name}")
    return path.read_text("utf-8").splitlines()


def stammers(text):
    words = [word[:3] for word in text.split()]
    return max(map(words.count, words), default=0) >= 3 or len(text) > 150


def candidate(text, *warnings):
    return Translation(text, 0.0, [], [], None, list(warnings))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (candidate(""), "empty"),
        (candidate("Der Hund", HIT_LIMIT), "cut_off"),
        (candidate("Der ⁇ Hund", WROTE_UNK), "unknown"),
        (candidate("Der Hund und der und der und der"), "repetition"),
        (candidate("狗在公园里公园里公园里"), "repetition"),
    ],
)
def test_a_degenerate_candidate_is_passed_over_or_dropped(bad, reason):
    assert choose_target("The dog", [bad, candidate("Ein Tier")], bad.text) == ("Ein Tier", None)
    assert choose_target("The dog", [bad], None) == (bad.text, reason)


def test_what_the_source_repeats_may_be_repeated():
    assert choose_target("No, no, no, no!", [candidate("Nein, nein, nein, nein!")], None)[1] is None


def test_the_student_learns_the_teachers_nearest_candidates_and_no_held_out_line(school):
    result = school(f"{DISTILL} --mono mono.en")
    teacher = library.Translator.load(school.run("mine") / "best")
    sources, references = (demo_lines(f"train.{lang}")[:60] for lang in ("en", "de"))
    expected, candidates = {}, teacher.alternatives(sources, beam=3, nbest=3)
    for source, reference, own in zip(sources, references, candidates, strict=True):
        texts = [each.text for each in own]
        expected[source] = max(texts, key=lambda t: sacrebleu.sentence_chrf(t, [reference]).score)
    assert any(own[0].text != expected[s] for s, own in zip(sources, candidates, strict=True))
    mono = demo_lines("train.en")[60:80]
    expected |= zip(mono, teacher.translate(mono, beam=3), strict=True)
    pairs = dict(zip(distilled(school, "train.en"), distilled(school, "train.de"), strict=True))
    assert pairs.keys() <= expected.keys() and len(pairs) >= 70
    # This teacher is weak, and stammers on a few lines. Those are the only ones that differ.
    differing = [text for source, text in expected.items() if pairs.get(source) != text]
    assert list(itertools.filterfalse(stammers, differing)) == []

    for name in ("valid.en", "valid.de", "test.en", "test.de"):
        assert distilled(school, name) == demo_lines(name)[:6]
    reports = school.root.glob("data/few/teacher/*/dropped.jsonl")
    dropped = [json.loads(line) for path in reports for line in path.read_text().splitlines()]
    others = [(each["line"], each["reason"]) for each in dropped if not stammers(each["target"])]
    assert others == [(21, "empty")]
    by_prepare = [json.loads(line) for line in distilled(school, "dropped.jsonl")]
    overlaps = [each["source"] for each in by_prepare if each["reason"] == "overlap"]
    assert overlaps == [demo_lines("valid.en")[0], demo_lines("test.en")[1].lower().rstrip(".")]

    # The table agrees with the other commands, which work on the run as on any other.
    header, of_teacher, of_student = (line.split() for line in result.stdout.splitlines())
    assert header[:3] == ["test", "BLEU", "chrF"]
    folder = school.run("few-student") / "student"
    for row, model in ((of_teacher, "--model runs/mine/best"), (of_student, "--run few-student")):
        output = school(f"generate {model} -i few/test.en").stdout.splitlines()
        assert row[2] == f"{sacrebleu.corpus_chrf(output, [demo_lines('test.de')[:6]]).score:.2f}"
    assert of_student[4] == f"{sum(p.stat().st_size for p in folder.iterdir()) / 1e6:.1f}"
    assert "few-student/student" in school("generate").stderr
    search = json.loads((folder / "config.json").read_text())["model"]["search"]
    assert (search["beam"], search["shortlist"], search["max_len_b"]) == (1, True, 3)

    before = snapshot(school.run("few-student"))
    again = school(f"{DISTILL} --mono mono.en").stderr
    assert again.count("already translated") == 2 and snapshot(school.run("few-student")) == before
    assert "another teacher or other text" in school.fails(DISTILL)
    assert "already translated" in school(f"{DISTILL} --run second").stderr


def test_one_students_settings_reach_no_other_command(school):
    school(f"{DISTILL} --run odd subwords.vocab_size=350 cleaning.max_words=9")
    school(f"{DISTILL} --run plain")
    odd, plain = (library.Run(school.run(name)).read_config() for name in ("odd", "plain"))
    assert (odd.subwords.vocab_size, odd.cleaning.max_words) == (350, 9)
    assert plain.subwords.vocab_size != 350 and plain.cleaning.max_words != 9
    assert "Using the corpus few." in school("binarize").stderr


def test_neither_a_tag_nor_the_order_of_texts_matters_but_the_scoring_does(school):
    school("""prepare few "subwords.tags=['<bt>']" """)
    tagged = [f"<bt> {line}" for line in (demo_lines("test.en")[0], demo_lines("train.en")[90])]
    write_lines(school.root / "tagged.en", tagged)
    table = school(f"{DISTILL} --mono mono.en --mono tagged.en score.lowercase=true").stdout
    assert [line for line in distilled(school, "train.en") if "<bt>" in line] == tagged[1:]
    assert "is up to date" in school(f"{DISTILL} --mono tagged.en --mono mono.en").stderr
    output = school("generate --model runs/mine/best -i few/test.en").stdout.splitlines()
    chrf = sacrebleu.CHRF(lowercase=True).corpus_score(output, [demo_lines("test.de")[:6]])
    assert table.splitlines()[1].split()[2] == f"{chrf.score:.2f}"


def test_a_student_in_int8_is_smaller_and_serves_wherever_a_model_does(school):
    school(f"{DISTILL} --quantization int8 model.d_model=64")
    run = school.run("few-student")
    sizes = [(run / each / "model.safetensors").stat().st_size for each in ("student", "average")]
    assert sizes[0] < 0.35 * sizes[1]
    rounded, exact = (
        read_weights(ModelFolder(run / "student")),
        read_weights(ModelFolder(run / "average")),
    )
    assert rounded.keys() == exact.keys()
    for name, weight in exact.items():
        step = weight.abs().amax(-1, keepdim=True) / 127 if weight.dim() == 2 else torch.zeros(())
        assert ((rounded[name] - weight).abs() <= 0.501 * step).all()
    options, precisions = Options(SearchConfig()), (None, "int8", "float32")
    jobs = [
        bulk.BulkJob([ModelFolder(run / "student")], options, "cpu", precision=p)
        for p in precisions
    ]
    as_stored, in_int8, in_float32 = (bulk.fingerprint_of(job, [], None) for job in jobs)
    assert as_stored == in_int8 != in_float32
    assert "6 of 6" in school("export --format ctranslate2 --output out").stderr
    school(f"train --corpus few --run tuned --init-from {run}/student --lora 2 train.max_steps=1")
    assert "Learning a shortlist" in school("generate --run tuned").stderr
    assert "stored in int8" in school.fails(f"average {run}/student {run}/average -o both")


@pytest.mark.parametrize(
    ("scores", "chosen", "expected"),
    [
        ({(4, False): 30, (1, False): 29.1, (1, True): 29}, {}, (1, True)),
        ({(4, False): 30, (1, False): 28, (2, False): 29.5, (2, True): 29}, {}, (2, False)),
        ({(3, False): 30, (3, True): 30}, {"beam": 3}, (3, True)),
        ({(4, False): 30, (3, False): 30, (3, True): 30}, {"nbest": 3}, (3, True)),
        ({(4, False): 30, (1, False): 30}, {"shortlist": False}, (1, False)),
    ],
)
def test_its_defaults_are_the_fastest_that_validate_well(scores, chosen, expected):
    search = student.fastest_good_search(SearchConfig(**chosen), chosen, lambda *key: scores[key])
    assert (search.beam, search.shortlist) == expected


def test_with_enough_validation_lines_the_student_stores_the_search_that_was_picked(school):
    write_demo(school.root / "more", test=200)
    school("prepare few --valid more/test")
    told = school(f"{DISTILL} search.max_len_a=0 train.pick_lenpen=false").stderr
    assert "Picked search.beam=1 search.shortlist=true" in told and "at beam 4" in told
    search = ModelFolder(school.run("few-student") / "student").config.search
    assert (search.beam, search.shortlist) == (1, True)


def test_the_students_precision_and_search_hold_until_others_are_given(school):
    school(f"{DISTILL} --quantization int8 search.beam=3")
    folder = school.run("few-student") / "student"
    before = snapshot(folder)
    school(DISTILL)
    assert snapshot(folder) == before
    school(f"{DISTILL} search.lenpen=1.5")
    search = ModelFolder(folder).config.search
    assert ModelFolder(folder).is_in_int8 and (search.beam, search.lenpen) == (3, 1.5)
    school(f"{DISTILL} --quantization float32")
    assert not ModelFolder(folder).is_in_int8


def test_a_corpus_gives_a_student_another_shortlist_for_one_command_only(school):
    school(DISTILL)
    before = snapshot(school.run("few-student"))
    command = "generate --run few-student -i few/test.en --format jsonl"
    own = school(command).stdout
    assert school(f"{command} --shortlist --corpus demo").stdout != own
    assert snapshot(school.run("few-student")) == before and school(command).stdout == own


def test_an_edit_of_the_teachers_text_is_refused(school):
    school(DISTILL)
    (path,) = school.root.glob("data/few/teacher/*/pairs.de")
    path.write_text(path.read_text("utf-8").replace("Der", "Nie", 1), "utf-8")
    assert "pairs.de has changed since the teacher" in school.fails(f"{DISTILL} --run second")


def test_monolingual_lines_are_translated_sentence_by_sentence(school):
    teacher = library.Translator.load(school.run("mine") / "best")
    sentences = demo_lines("train.en")[60:90]
    texts = sentences, teacher.translate(sentences, beam=3)
    joined = zip(*(map(" ".join, itertools.pairwise(each)) for each in texts), strict=True)
    source, expected = next(pair for pair in joined if not stammers(pair[1]))
    write_lines(school.root / "two.en", [source])
    school(f"{DISTILL} --mono two.en")
    assert distilled(school, "train.de")[-1] == expected


def test_a_student_that_began_on_whole_lines_goes_on_with_them(school):
    school(f"{DISTILL} --mono mono.en search.split_sentences=false")
    assert school(f"{DISTILL} --mono mono.en").stderr.count("already translated") == 2


def test_a_missing_corpus_is_named_before_the_teacher_is_fetched(nmt, monkeypatch):
    fetched = []
    monkeypatch.setattr("nmt.api.import_export.fetch_from_hub", fetched.append)
    assert "No corpus was used here yet" in nmt.fails("distill --teacher owner/model")
    assert not fetched


def test_word_level_takes_the_teachers_vocabulary_and_probabilities(school):
    assert "criterion: distillation" in school(f"{DISTILL} --word-level --print-config").stdout
    school(f"{DISTILL} --word-level --teacher runs/mine/last")
    assert school.record("few-student")["vocabulary"] == school.record("mine")["vocabulary"]
    assert school.log("few-student")[-1]["kl"] > 0
    config = (school.run("few-student") / "student/config.json").read_text()
    assert str(school.root) not in config
    own = f"train --corpus few --run own {STUDENT} train.criterion=distillation"
    assert "needs train.teachers" in school.fails(own)
    assert "another vocabulary" in school.fails(f"{own} train.teachers=[runs/mine/best]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mono missing.en", "missing.en is none"),
        ("--mono empty.en", "empty.en has no text"),
        ("--mono pairs.tsv", "pairs.tsv looks like a table"),
        ("--mono late.en", "line 9001"),
        ("search.nbest=9 search.beam=2", "needs search.beam=9"),
        ("--encoding cp1252", "there are none"),
        ("holdout.test=5", "Give holdout.test to"),
        ("model=student_tinny", "student_tiny"),
        ("train.criterion=unknown", "unknown"),
        ("--word-level subwords.vocab_size=500", "--word-level decides subwords.vocab_size"),
        ("--corpus back", "does not translate de-en"),
        ("--corpus few --run mine", "another teacher or other text"),
    ],
)
def test_a_mistake_shows_before_the_teacher_begins(school, options, message):
    write_lines(school.root / "empty.en", ["", " "])
    write_lines(school.root / "pairs.tsv", ["A dog.\tEin Hund.", "A cat.\tEine Katze."])
    (school.root / "late.en").write_bytes(b"A dog.\n" * 9000 + b"A caf\xe9.\n")
    if "back" in options:
        school("prepare back -s de -t en --train few/train")
    assert message in school.fails(f"{DISTILL} {options}")
    assert not list(school.root.glob("data/*/teacher"))


def test_an_interrupted_teacher_goes_on_where_it_was(school, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk.BulkJob, "chunk_lines", 25)
    other = Cli(shutil.copytree(school.root, tmp_path / "other"))
    other(DISTILL)
    translate = bulk._Worker.__call__

    def first_chunk_only(worker, chunk, advance):
        if chunk.first_line > 1:
            raise KeyboardInterrupt
        return translate(worker, chunk, advance)

    with monkeypatch.context() as patch:
        patch.setattr(bulk._Worker, "__call__", first_chunk_only)
        school.fails(DISTILL)
    assert "after 25 lines" in school(DISTILL).stderr
    assert snapshot(school.run("few-student") / "student") == snapshot(
        other.run("few-student") / "student"
    )


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_a_kill_in_every_stage_ends_with_the_same_student(trained, tmp_path, devices):
    write_lines(trained.root / "mono.en", demo_lines("train.en")[3000:8000])
    command = (
        f"distill --teacher runs/mine/best --teacher-beam 2 --mono mono.en --devices {devices} "
        f"{MICRO} train.max_steps=120 train.save_every=20 search.max_len_b=3 --quantization int8"
    )
    whole = Cli(shutil.copytree(trained.root, tmp_path / "whole"))
    assert finish(whole.start(command))[0] == 0
    signs = [
        "data/demo/teacher/*/.chosen.jsonl.partial",
        "data/demo/teacher/*/chosen.jsonl",
        "data/demo/teacher/*/.chosen.jsonl.partial/journal.json",
        "data/*-distilled-*/.partial",
        "data/*-distilled-*/corpus.json",
        "runs/demo-student/checkpoints/step-0000040",
        "runs/demo-student/checkpoints/step-0000120",
        "runs/demo-student/average",
        "runs/demo-student/.nmt-output.*.tmp/new/shortlist.safetensors",
        "runs/demo-student/student",
    ]
    kills = 0
    for sign in signs:
        process = trained.start(command)
        if wait_until(lambda sign=sign: has_appeared(trained.root, sign), process):
            os.killpg(process.pid, 9)
        kills += finish(process)[0] == -9
    assert kills >= len(signs) - 2  # A stage may be over before the kill comes.
    assert finish(trained.start(command))[0] == 0
    ours, theirs = (snapshot(cli.run("demo-student") / "student") for cli in (trained, whole))
    assert ours == theirs


def has_appeared(root, pattern):
    try:
        return any(root.glob(pattern))
    except FileNotFoundError:  # A staging folder went while it was read.
        return False


@pytest.mark.parametrize(("of_average", "expected"), [(19.2, "average"), (18.8, "best")])
def test_an_average_that_is_clearly_worse_gives_way_to_the_best_checkpoint(
    school, monkeypatch, of_average, expected
):
    scores = iter([of_average, 20])
    monkeypatch.setattr(student, "score_quietly", lambda *_: library.Score("", next(scores), ""))
    notes = school(DISTILL).stderr
    assert ("The average reaches only 18.80" in notes) == (expected == "best")
    assert "the student gets search.beam=1 search.shortlist=true" in notes
    run = school.run("few-student")
    ours = read_weights(ModelFolder(run / "student"))
    for source in ("average", "best"):
        theirs = read_weights(ModelFolder(run / source))
        assert all(torch.equal(ours[name], theirs[name]) for name in ours) == (source == expected)


@pytest.mark.parametrize(("key", "value"), [("mbr", 3), ("sampling", True)])
def test_a_student_keeps_a_chosen_search_that_is_not_greedy(school, key, value):
    school(f"{DISTILL} search.{key}={value} search.epsilon=0.02")
    search = library.Translator.load(school.run("few-student") / "student").search
    assert (getattr(search, key), search.epsilon) == (value, 0.02)
