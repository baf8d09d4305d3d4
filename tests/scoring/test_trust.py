"""A score is of the text and not of its markup, suits its script, and names a leak."""

import json
import shutil

import pytest
import sacrebleu

from tests.corpus.common import DEMO, pairs_of, prepare
from tests.formats.forms import ENGLISH, GERMAN, sgml, wmt_xml
from tests.helpers import MICRO, ROOT, Cli, demo_lines, write_lines

CHINESE = ["今天早上我们坐火车去了海边。", "他把旧自行车送给了邻居。", "图书馆下周一不开门。"]
OTHER_CHINESE = ["今天早上我们坐汽车去了海边。", "他把旧自行车卖给了邻居。", "图书馆下周二不开门。"]
KOREAN = ["오늘 아침에 우리는 기차를 타고 바다에 갔습니다.", "그는 자전거를 이웃에게 주었습니다."]
TRAIN = f"train --run a {MICRO} train.max_steps=1 search.max_len_b=1"


def scores(nmt, options, stdin=None):
    return json.loads(nmt(f"score {options} --json", stdin).stdout)


@pytest.mark.parametrize("name", ["hyp.de.sgm", "hyp.txt", "-"])
@pytest.mark.parametrize("reference", [sgml(GERMAN), wmt_xml()], ids=["sgml", "xml"])
def test_segments_are_scored_and_not_their_tags(nmt, name, reference):
    (nmt.root / name).write_text(sgml(ENGLISH))
    (nmt.root / "ref").write_text(reference)
    found = scores(nmt, f"--hyp {name} --ref ref", sgml(ENGLISH))["bleu"]["score"]
    assert found == pytest.approx(sacrebleu.corpus_bleu(ENGLISH, [GERMAN]).score)


@pytest.mark.slow
def test_newstest2014s_untranslated_english_scores_as_it_should(nmt, public_data):
    folder = public_data / "wmt14/test-full"
    english, german = (next(folder.glob(f"*deen*.{lang}.sgm")) for lang in ("en", "de"))
    assert round(scores(nmt, f"--hyp {english} --ref {german}")["bleu"]["score"], 2) == 2.75


def test_wmts_xml_gives_its_references_and_its_systems(nmt):
    second = [line.upper() for line in GERMAN]
    (nmt.root / "set.xml").write_text(wmt_xml(B=second, systems={"x": second, "y": ENGLISH}))
    found = scores(nmt, "--hyp set.xml --ref set.xml")
    assert found["set.xml[x]"]["bleu"]["score"] == pytest.approx(100)
    expected = sacrebleu.corpus_bleu(ENGLISH, [GERMAN, second]).score
    assert found["set.xml[y]"]["bleu"]["score"] == pytest.approx(expected)


@pytest.mark.parametrize("text", [sgml(ENGLISH), wmt_xml()], ids=["sgml", "xml"])
def test_generate_and_log_prob_read_segments(trained, text):
    (trained.root / "marked").write_text(text)
    write_lines(trained.root / "plain", ENGLISH)
    write_lines(trained.root / "plain.de", GERMAN)
    for command in ("generate -i {}", "score --log-prob --source {} --ref plain.de"):
        assert trained(command.format("marked")).stdout == trained(command.format("plain")).stdout


def test_blank_lines_after_the_last_are_no_sentences(nmt):
    write_lines(nmt.root / "ref", GERMAN)
    write_lines(nmt.root / "more", [*GERMAN, "", " "])
    for options in ("--hyp more --ref ref", "--hyp ref --ref more"):
        assert scores(nmt, options)["bleu"]["score"] == pytest.approx(100)
    write_lines(nmt.root / "more", [*GERMAN[1:], "", ""])
    assert "has 4 lines but ref has 3" in nmt.fails("score --hyp more --ref ref")


def test_held_out_sets_stay_held_out_as_a_corpus_grows(nmt):
    prepare(nmt, DEMO[:400])
    before = {split: set(pairs_of(nmt, split)) for split in ("train", "valid", "test")}
    nmt(TRAIN)
    prepare(nmt, DEMO[:1200])
    for split in ("valid", "test"):
        now = set(pairs_of(nmt, split))
        assert before[split] < now and not now & before["train"] and 55 <= len(now) <= 62
    result = nmt("score --run a")
    assert "trained" not in result.stdout + result.stderr


@pytest.mark.parametrize("lost", [None, "sentences.bin", "tokens"])
def test_a_leak_is_named_beside_the_score(nmt, lost):
    prepare(nmt, DEMO[:400])
    trained_on, test = {source for source, _ in pairs_of(nmt)}, set(pairs_of(nmt, "test"))
    nmt(TRAIN)
    assert "were training text until now" in nmt("prepare x holdout.test=100").stderr
    assert test < set(pairs_of(nmt, "test"))
    leaked = sum(source in trained_on for source, _ in pairs_of(nmt, "test"))
    if lost == "tokens":
        shutil.rmtree(next(nmt.root.glob("data/x/*/tokens-*")))
    elif lost:
        (nmt.run("a") / lost).unlink()
    result = nmt("score --run a")
    assert leaked > 70 and f"(trained_on {leaked})" in result.stdout
    assert f"trained on {leaked} of the" in result.stderr


def test_a_fine_tuned_model_has_seen_its_parents_text(nmt):
    prepare(nmt, DEMO[:100])
    nmt(TRAIN)
    write_lines(nmt.root / "new.tsv", map("\t".join, DEMO[200:260]))
    nmt("prepare y -s en -t de --train new.tsv --test data/x/train")
    nmt("train --run b --init-from runs/a/last train.max_steps=1")
    assert scores(nmt, "--run b")["bleu"]["trained_on"] == len(pairs_of(nmt))


def test_a_run_of_format_2_knows_its_text_too(tmp_path):
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "w"))
    lines = len((cli.root / "data/old/train.en").read_text().splitlines())
    assert scores(cli, "--split train")["bleu"]["trained_on"] == lines


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("বা\u09dcি", "বা\u09a1\u09bcি"),
        ("caf\u00e9", "cafe\u0301"),
        ("\u09df e\u0301", "\u09df \u00e9"),
    ],
)
def test_canonically_equal_texts_get_a_warning(nmt, first, second):
    write_lines(nmt.root / "a", [first])
    write_lines(nmt.root / "b", [second])
    assert "convert all files to NFC" in nmt("score --hyp a --ref b").stderr
    shutil.copy(nmt.root / "a", nmt.root / "c")
    assert "NFC" not in nmt("score --hyp a --ref c").stderr


@pytest.mark.parametrize("name", ["ref.zh", "ref.zho_Hans", "cmn_Hans.devtest", "ref.txt"])
def test_chinese_is_scored_as_chinese_whatever_its_file_is_called(nmt, name):
    write_lines(nmt.root / "hyp", OTHER_CHINESE)
    write_lines(nmt.root / name, CHINESE)
    found = scores(nmt, f"--hyp hyp --ref {name} --metric bleu --metric ter")
    assert round(found["ter"]["score"], 1) == 8.3  # Three of 36 characters differ.
    expected = sacrebleu.corpus_bleu(OTHER_CHINESE, [CHINESE], tokenize="zh").score
    assert found["bleu"]["score"] == pytest.approx(expected)


def test_each_spelling_of_korean_gets_one_tokeniser(nmt):
    signatures = set()
    for name in ("ref.ko", "ref.kor", "ref.kor_Hang", "ref.ko-KR"):
        write_lines(nmt.root / name, KOREAN)
        signatures.add(scores(nmt, f"--hyp ref.ko --ref {name}")["bleu"]["signature"])
    assert len(signatures) == 1 and "13a" not in signatures.pop()


def test_ter_counts_thai_by_letters_and_romanised_chinese_by_words(nmt):
    write_lines(nmt.root / "hyp", ["หมาวิ่งมา"])
    write_lines(nmt.root / "ref", ["หมาวิ่งไป"])
    assert scores(nmt, "--hyp hyp --ref ref --metric ter")["ter"]["score"] == pytest.approx(200 / 7)
    write_lines(nmt.root / "ref", ["wo men qu le"])
    assert "tok:13a" in scores(nmt, "--hyp ref --ref ref -t zh_Latn")["bleu"]["signature"]


def test_translators_who_shared_the_documents_make_one_reference(nmt):
    documents = [
        f'<doc><src lang="en"><seg id="1">{en}</seg></src>'
        f'<ref lang="de" translator="{name}"><seg id="1">{de}</seg></ref></doc>'
        for name, en, de in zip("ABA", ENGLISH, GERMAN, strict=True)
    ]
    write_lines(nmt.root / "set.xml", ["<dataset>", *documents, "</dataset>"])
    write_lines(nmt.root / "hyp", GERMAN)
    assert scores(nmt, "--hyp hyp --ref set.xml")["bleu"]["score"] == pytest.approx(100)
    nmt("prepare x -s en -t de --train set.xml")
    assert pairs_of(nmt) == list(zip(ENGLISH, GERMAN, strict=True))


def test_a_source_is_seen_under_any_tag_and_by_a_runs_model_folder(toy):
    write_lines(toy.root / "more.en", demo_lines("test.en")[:8])
    write_lines(toy.root / "more.de", [f"Dies ist der andere Satz {number}" for number in range(8)])
    toy("prepare more -s en -t de --train more --source-tag [BT]")
    toy(f"{TRAIN} --corpus more")
    assert "trained on 8 of the 8" in toy("score --model runs/a/last --corpus toy").stderr


def test_ethiopic_wordspaces_divide_words(nmt):
    write_lines(nmt.root / "ref", ["ጀልባው፡ዛሬ፡ጠዋት፡ከወደቡ፡ወደ፡ደሴቱ፡ሄደ"])
    write_lines(nmt.root / "hyp", ["ጀልባው፡ዛሬ፡ጠዋት፡ከወደቡ፡ወደ፡ደሴቱ፡መጣ"])
    found = scores(nmt, "--hyp hyp --ref ref --metric bleu --metric ter")
    assert found["bleu"]["score"] > 80 and found["ter"]["score"] == pytest.approx(100 / 7)
