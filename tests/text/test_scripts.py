"""These tests cover sentence ends, lengths, language checks and terms in non-Latin scripts."""

import shutil

import pytest
import regex

import nmt as library
from nmt.inference import chunk_translator as translator_module
from nmt.inference.glossary import Glossary
from nmt.model.folder import ModelFolder
from nmt.search.beams import Hypothesis
from nmt.text.lines import read_lines
from nmt.text.scripts import space_between
from nmt.text.sentences import best_cut, split_sentences
from tests.corpus.common import dropped, pairs_of
from tests.helpers import ROOT, Cli, write_lines

PARAGRAPHS = {
    "en": ["Dr. Li left at 3 p.m. on Monday.", '"It rained!"', "The U.S. shop opened.", "Why?"],
    "de": ["Er kam am 3. Mai.", "„Es regnete.“", "Das gilt z. B. hier.", "Warum?"],
    "fr": ["Il a dit : « Il pleut. »", "M. Li est parti.", "Pourquoi ?", "Voilà."],
    "el": ["Πού είναι;", "Έβρεξε.", "Το πλοίο έφυγε.", "Γιατί;"],
    "hi": ["नाव चली गई।", "बारिश रुक गई।", "दुकान खुल गई|", "कुत्ता सो गया।"],
    "ur": ["کشتی چلی گئی۔", "بارش رک گئی۔", "دکان کھل گئی؟", "کتا سو گیا۔"],
    "am": ["ጀልባው ሄደ።", "ዝናቡ ቆመ፡፡", "ሱቁ ተከፈተ።", "ውሻው ተኛ።"],
    "hy": ["Նավը գնաց։", "Անձրևը դադարեց:", "Խանութը բացվեց։", "Շունը քնեց։"],
    "my": ["ကျွန်တော်၏ အိမ်တွင် ခွေး၊ ကြောင်၊ ကြက် ရှိသည်။"] * 4,
    "ka": ["მე აქ ვარ.", "შენ სად ხარ?", "კარგად ვარ!", "მადლობა."],
    "ar": ["هل أنت بخير؟", "نعم.", "أنا بخير.", "شكرا لك."],
    "vi": ["Anh ấy ở Mỹ.", "Cô ấy ở Úc.", "Tôi đói.", "Hết."],
    "en-GB": ["It was OK.", "We left.", "He said no.", "She left."],
    "km": ["ផ្លែឈើ ។ល។ ច្រើន។"] * 4,
    "zh": ["他来了.", "她走了.", "价格是3.5元。", "我们也走!"],
    "sat": ["ᱤᱧ ᱥᱮᱱ ᱮᱱᱟ᱾"] * 4,
    "ja": ["船が出た。", "「雨だ。」と彼は言った。", "店が開いた！", "犬が寝た。"],
}
MARK = r"([.!?。！？।۔؟։။។།።]|፡፡|(?<=\p{Armenian}.*):)"


def test_a_quoted_question_keeps_the_words_that_say_who_asked():
    sentences = ['"Where is it?" Tom asked.', '"Here!" I said.', "They left."]
    assert split_sentences(" ".join(sentences), "en") == sentences


@pytest.mark.parametrize("language", PARAGRAPHS)
def test_splitting_and_cutting_agree_on_sentence_ends(language):
    sentences, space = PARAGRAPHS[language], "" if language in ("ja", "zh") else " "
    paragraph = space.join(sentences)
    assert split_sentences(paragraph, language) == sentences
    assert all(split_sentences(each, language) == [each] for each in sentences)
    assert paragraph[: best_cut(paragraph, language)].strip() in map(
        space.join, (sentences[:n] for n in (1, 2, 3))
    )


def test_a_cut_without_any_boundary_keeps_a_letter_with_its_marks():
    for length in range(20, 26):
        assert best_cut("ที่" * length, "th") % 3 == 0


@pytest.mark.parametrize(
    ("first", "second", "space"),
    [
        ("船。", "雨", ""),
        ("他说：“好。”", "雨", ""),
        ("船", "雨", ""),
        ("갔다.", "비", " "),
        ("ไป", "มา", " "),
    ],
)
def test_parts_are_joined_as_their_script_would(first, second, space):
    assert space_between(first, second) == space


@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_ntrex_is_split_rightly_and_cleaning_keeps_it(nmt, public_data, stride):
    """Some of its lines hold two sentences. One that has a mark before further text is left out."""
    english = public_data / "ntrex/newstest2019-src.eng.txt"
    for path in sorted(english.parent.iterdir())[::stride]:
        language, lines = path.name.split(".")[1], [line.strip() for line in read_lines(path)]
        ended = [line for line in lines if regex.search(MARK + r"[\p{Pf}\p{Pi}\p{Pe}\"']*$", line)]
        single = [s for s in ended if not regex.search(MARK + r"\W*\s\W*\w|[。！？]\W*\w", s)]
        if language != "tha":  # Thai marks no sentence ends.
            assert sum(len(split_sentences(s, language)) == 1 for s in ended) >= 0.85 * len(ended)
            space = "" if language in ("jpn", "yue", "zho-CN") else " "
            fours = [space.join(single[n : n + 4]) for n in range(len(single) - 3)]
            for texts, count in ((single, 1), (fours, 4)):
                split = [len(split_sentences(text, language)) == count for text in texts]
                assert sum(split) >= 0.9 * len(texts) > 20, language
        if language != "eng":
            files = f"--train-source {english} --train-target {path}"
            nmt(f"prepare x -s en -t {language} {files} holdout.valid=0 holdout.test=0")
            assert len(pairs_of(nmt, "train", ("en", language))) >= 0.99 * len(lines), language


TURKISH = [
    "I will not be able to come.\tGelemeyeceğim.",
    "to make someone read a thing\tokutmak",
    "I will not be able to come to the party on Friday.\tHayır.",
]


def test_one_long_word_may_translate_many(nmt):
    write_lines(nmt.root / "t.tsv", TURKISH)
    nmt("prepare x -s en -t tr --train t.tsv")
    assert dropped(nmt) == [("length_ratio", 3)]


def test_stored_and_published_corpora_keep_their_cleaning(tmp_path):
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "w"))
    write_lines(cli.root / "t.tsv", [*TURKISH, "Yes.\tEvet."])
    assert "Dropped 3 training pairs" in cli("prepare old -s en -t tr --train t.tsv").stderr
    for name in ("multi30k-en-de", "wmt14-en-fr"):
        assert "lengths: words\n" in cli(f"prepare {name} --print-config").stdout


@pytest.mark.parametrize("code", ["hi_Latn", "hi", "quy"])
def test_no_verdict_on_a_script_or_language_that_the_identifier_lacks(nmt, code):
    rows = [
        "The ferry leaves at noon from the old pier.\tNaav dopahar ko purane ghaat se nikalti hai.",
        "Our kettle is broken again this morning.\tHamari ketli aaj subah phir se kharab ho gayi.",
        "She planted beans behind the garden shed.\tUsne bagiche ke peeche sem ke paudhe lagaye.",
    ]
    write_lines(nmt.root / "t.tsv", rows)
    errors = nmt(
        f"prepare x -s en -t {code} --train t.tsv cleaning.drop_wrong_language=true"
    ).stderr
    assert "looks more like" not in errors and not dropped(nmt)


@pytest.mark.parametrize(
    ("codes", "kept"),
    [
        ("err cor", 2),
        ("bad good", 2),
        ("sr_Cyrl sr_Latn", 2),
        ("en quy", 1),
        ("spa quy", 1),
        ("eng deu", 1),
    ],
)
def test_copies_are_dropped_only_between_two_languages(nmt, codes, kept):
    source, target = codes.split()
    write_lines(nmt.root / "t.tsv", ["She go home.\tShe goes home.", "It is late.\tIt is late."])
    nmt(f"prepare x -s {source} -t {target} --train t.tsv")
    assert len(pairs_of(nmt, "train", (source, target))) == kept


@pytest.mark.parametrize(
    ("term", "line", "matches"),
    [
        ("학교", "나는 학교에 간다", True),
        ("학교", "나는 대학교에 간다", False),
        ("학교", "학교에서부터는", True),
        ("물", "물고기가", False),
        ("lu'um", "le lu’um", True),
        ("کتاب", "این كتاب", True),
        ("NASA", "NASA는 말했다", True),
        ("كتاب", "قرأت بالكتاب أمس", True),
        ("ספר", "קראתי בספר", True),
        ("istanbul", "İstanbul'da", True),
        ("ırmak", "Irmak aktı", True),
        ("学校", "我去学校了", True),
        ("ป", "ป่า", False),
        ("dog", "dogma", False),
        ("कम", "कमी", False),
    ],
)
def test_a_term_matches_as_its_script_joins_words(term, line, matches):
    assert Glossary([(term, "X", "")]).terms_for(line) == (["X"] if matches else [])


def test_a_term_in_a_script_without_spaces_is_not_given_one(trained):
    tokenizer = ModelFolder(trained.run("mine") / "best").vocabulary.target
    before = tokenizer.encode(["我"])[0]
    assert tokenizer.decode(before + tokenizer.encode_term("学校")) == "我学校"
    assert tokenizer.decode(before + tokenizer.encode_term("Hund")) == "我 Hund"


def test_an_output_of_spaces_gives_way_to_text_or_gets_a_warning(trained, monkeypatch):
    translator = library.Translator.load(trained.run("mine") / "best")
    target = translator.vocabulary.target
    space = Hypothesis(target.encode([" "])[0][:1], 0.0, False, [])
    word = space._replace(ids=target.encode(["Hund"])[0], score=-1.0)
    monkeypatch.setattr(translator_module, "search", lambda *_: [[space, word]])
    assert translator.translate(["dog"]) == ["Hund"]
    monkeypatch.setattr(translator_module, "search", lambda *_: [[space]])
    with pytest.warns(UserWarning, match="Line 1: the model wrote nothing but spaces"):
        assert translator.translate(["dog"]) == [""]
