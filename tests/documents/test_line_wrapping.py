"""Lines and cues are joined only on evidence that they are one sentence."""

import io
import json
import textwrap

import pytest

from tests.documents.models import Echo, document
from tests.documents.samples import blank_word_document

LIST = [
    "A man in a red shirt rides a bike down the street",
    "Two brown dogs play with a ball in the deep white snow",
    "A young woman reads a thick book on a bench in the park",
    "Three little girls sing a song on a stage at their school",
]
SHORT = ["a man rides a bike", "two dogs play in the snow", "a woman reads", "three girls sing"]
PROSE = (
    "When the old miller came home from the market in Bristol late on Friday, he found that Anna "
    "and Tom had eaten all 12 of the cakes that he had baked for the Mayor of Bath and her guests."
)
CHINESE = (
    "老磨坊主星期五很晚才从市场回到家里他发现孩子们已经把他为市长烤的蛋糕全都吃光了一块也没有剩下。"
)


def cues(lines):
    return "".join(
        f"{n}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{line}\n\n"
        for n, line in enumerate(lines, 1)
    )


def word_document(lines):
    (source := blank_word_document()).add_paragraph("\n".join(lines))
    source.save(stream := io.BytesIO())
    return stream.getvalue()


def catalogue(lines):
    return "msgid " + json.dumps("\n".join(lines), ensure_ascii=False) + '\nmsgstr ""\n'


FORMATS = {
    "a.txt": "\n".join,
    "a.md": "\n".join,
    "hard.md": "  \n".join,
    "a.html": "<br>\n".join,
    "a.pot": catalogue,
    "a.docx": word_document,
    "a.srt": cues,
    "one.srt": lambda lines: cues(["\n".join(lines)]),
}


def sentences(name, lines):
    document(name, FORMATS[name](lines), model := Echo())
    return model.seen


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "lines",
    [
        LIST,
        [*LIST[:-1], f"{LIST[-1]}."],
        ["A man rides a bike", "Two dogs play in the snow."],
        ["A man rides a bike", "Small children play in the snow."],
        ["A man rides a bike", "Two dogs play in the snow.", "Anna reads."],
        [line.lower() for line in LIST],
        [line.upper() for line in LIST],
        SHORT,
        [*SHORT[:-1], "do you see them?"],
        ["milk", "eggs", "bread."],
        ["Is it you?", "yes it is"],
        ["一个男人在骑自行车", "两只狗在雪地里玩", "你看见了吗？"],
        ["رجل يركب دراجة في الشارع الطويل قرب البيت", "كلبان يلعبان في الثلج", "امرأة تقرأ كتابا"],
    ],
    ids=lambda lines: lines[-1][-12:],
)
def test_lines_stay_apart_without_evidence(name, lines):
    assert sentences(name, lines) == lines


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "lines",
    [
        ["The old man", "rides his bike", "down the street."],
        ["the old man rides", "his bike."],
        ["when he came,", "we slept"],
        *(textwrap.wrap(PROSE, width) for width in (32, 50, 64, 72, 100)),
        textwrap.wrap(PROSE.upper(), 72),
    ],
    ids=lambda lines: lines[0][-12:],
)
def test_the_lines_of_one_sentence_are_joined(name, lines):
    assert sentences(name, lines) == [" ".join(lines)]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.pot", "a.docx"])
def test_wrapped_chinese_is_joined_without_a_space(name):
    assert sentences(name, textwrap.wrap(CHINESE, 20)) == [CHINESE]


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("a.txt", ["Dear Tom,", "Thank you.", "Yours,", "Anna"], None),
        ("a.txt", [LIST[0], "Two dogs play."], None),
        ("a.txt", ["Things that we must buy at the market", "milk", "eggs"], None),
        ("a.txt", ["标题", "这是正文。"], None),
        ("a.pot", ["Cannot open the file because", "it is gone"], None),
        ("a.pot", ["The program cannot open the file because", "it is gone"], 1),
        ("a.md", ["This was made by", "Anna and Tom."], 1),
        ("a.md", ["an item that is wrapped", "onto a second line"], 1),
        ("a.srt", ["We met", "Tom there."], 1),
        ("a.srt", ["He said that by then", "I would be asleep."], 1),
        ("one.srt", ["a man rides", "his bike"], 1),
    ],
)
def test_what_counts_as_evidence_depends_on_the_format(name, lines, expected):
    assert sentences(name, lines) == ([" ".join(lines)] if expected else lines)


def test_a_pause_ends_a_sentence():
    subtitles = cues(["The old man", "rides his bike."]).replace(
        ":02,000 --> 00:00:03", ":08,000 --> 00:00:09"
    )
    document("a.srt", subtitles, model := Echo())
    assert model.seen == ["The old man", "rides his bike."]
