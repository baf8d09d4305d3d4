# ruff: noqa: E501
"""These small documents have each format's awkward parts, and other libraries check them."""

import functools
import io
import re
import shutil
import string
import subprocess
import zipfile
from collections import Counter

import docx
import lxml.html
import polib
from docx.enum.style import WD_STYLE_TYPE
from lxml import etree
from markdown_it import MarkdownIt

PUBLIC = [
    "allauth.po",
    "sbb-angular-2.0.xlf",
    "wwa-captions.vtt",
    "wildlife.html",
    "installation.md",
    "emphasized-text.docx",
]

PO = r"""# A comment stays.
msgid ""
msgstr ""
"Project-Id-Version: shop 1\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: cart.c:7
#, c-format
msgid "Added %d items to \"%s\".\n"
msgstr ""

#, fuzzy
#~ msgid "Old"
#~ msgstr "Alt"

#. A menu.
#| msgid "Open"
msgctxt "menu"
msgid "&Open"
msgstr ""

msgid "Done"
msgstr "Fertig"

#, python-format
msgid "One file"
msgid_plural "%(count)s files in <b>all</b>"
msgstr[0] ""
msgstr[1] ""

#, python-brace-format
msgid ""
"Hello {name}, "
"see {url}."
msgstr ""

msgid "translator-credits"
msgstr ""
"""

XLIFF_1 = """<?xml version="1.0" encoding="utf-8"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
  <file source-language='en' datatype="html" original="a"><body>
    <trans-unit id="1">
      <source>A <g id="1">red dog</g> &amp; <x id="2"/> run.</source>
      <note>Keep me</note>
    </trans-unit>
    <trans-unit id="2"><source>Done</source><target state="final">Fertig</target></trans-unit>
    <trans-unit id="3"><source>Not yet</source><target state="new">Not yet</target></trans-unit>
    <group translate="no"><trans-unit id="4"><source>Brand</source></trans-unit></group>
    <trans-unit id="5">
      <source>Go <bpt id="1">&lt;b></bpt>far away<ept id="1">&lt;/b></ept> now</source><target/>
    </trans-unit>
    <trans-unit id="6">
      <source>One two. Three four.</source>
      <seg-source><mrk mtype="seg" mid="1">One two.</mrk> <mrk mtype="seg" mid="2">Three four.</mrk></seg-source>
      <target><mrk mtype="seg" mid="1">Eins zwei.</mrk> <mrk mtype="seg" mid="2"/></target>
    </trans-unit>
    <trans-unit id="7"><source><![CDATA[Use <i>bold %s</i> here]]></source></trans-unit>
    <trans-unit id="8">
      <source>Say <x id="START_BOLD_TEXT"/>good day<x id="CLOSE_BOLD_TEXT"/> twice</source>
    </trans-unit>
  </body></file>
</xliff>
"""

XLIFF_2 = """<x:xliff version="2.0" xmlns:x="urn:oasis:names:tc:xliff:document:2.0" srcLang="en">
  <x:file id="f"><x:unit id="1">
    <x:originalData><x:data id="d">%s</x:data></x:originalData>
    <x:segment><x:source>The <x:pc id="1">big cat</x:pc> saw <x:ph id="2" dataRef="d"/>.</x:source></x:segment>
    <x:ignorable><x:source> </x:source></x:ignorable>
    <x:segment state="final"><x:source>Done</x:source><x:target>Fertig</x:target></x:segment>
    <x:segment><x:source>Buy <x:mrk id="m" translate="no">Acme soap</x:mrk> now</x:source></x:segment>
  </x:unit><x:unit id="2" translate="no"><x:segment><x:source>Brand</x:source></x:segment></x:unit>
  </x:file>
</x:xliff>
"""

SRT = """1
00:00:01,000 --> 00:00:02,000
{\\an8}When the <i>old man</i> came,

2
00:00:02,100 --> 00:00:04,000
we were all
fast asleep.

3
00:00:05,000 --> 00:00:06,000
- Who is there?
- <font color="red">Only me</font>.
"""

VTT = """WEBVTT
Language: en

STYLE
::cue { color: red }

NOTE Stays in English

intro
00:01.000 --> 00:02.000 align:start
<v Ann>Salt &amp; <b>black pepper</b>

00:02.000 --> 00:03.000
go in last.

00:03.000 --> 00:04.000
"""

HTML = """<!DOCTYPE html>
<html lang=en>
<head><meta charset="utf-8"><title>A page</title>
<meta name="description" content='It is "new"'>
<style>p > b { color: red }</style><script>if (a < b) say("hello there")</script></head>
<body>
<nav><a href="/">Home page</a> <a href="/b">About us</a></nav>
<p>A <a href="?a=1&amp;b" title="Our dog">big <b>red</b> dog</a> runs <img src=a.png alt="A cat">
   to <code>main()</code>, 1 &lt; 2.<!-- a note -->
<p translate="no">Brand name <span translate="yes">but this</span></p>
<ul><li>First item<li>Hi {{ user["name"] }}<br>Next line</ul>
<pre>keep this</pre><input type=submit value=Send><input name="a" type=submit value="Stay">
</body></html>
"""

MARKDOWN = """---
title: My notes
slug: my-notes
---

# Getting started

Run `make all`, then read **the [full guide](a.md "Title")** or
the [index], and see [the start](#getting-started).[^1]

> - [x] A quoted _list item_ that
>   goes on. Costs 2 \\* 3.

| Name | What it does |
|------|--------------|
| `a\\|b` | Picks one \\| other |

![A small cat](cat.png)

!!! note "Be careful"
    Press <kbd>Enter</kbd> now.

    ```sh
    echo keep this
    ```

<p align="center">Raw <b>text</b></p>

    indented code

[index]: https://example.org/
[^1]: The foot note.
"""

_W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
_AWKWARD = f"""<w:p {_W} xmlns:v="urn:schemas-microsoft-com:vml">
<w:r><w:t xml:space="preserve">See </w:t></w:r><w:bookmarkStart w:id="0" w:name="b"/>
<w:hyperlink w:anchor="b"><w:r><w:rPr><w:u w:val="single"/></w:rPr><w:t>this part</w:t></w:r></w:hyperlink>
<w:bookmarkEnd w:id="0"/><w:r><w:t xml:space="preserve"> on page </w:t></w:r>
<w:r><w:fldChar w:fldCharType="begin"/></w:r><w:r><w:instrText>PAGE</w:instrText></w:r>
<w:r><w:fldChar w:fldCharType="separate"/></w:r><w:r><w:t>1</w:t></w:r>
<w:r><w:fldChar w:fldCharType="end"/></w:r>
<w:del w:id="1" w:author="a"><w:r><w:delText>gone</w:delText></w:r></w:del>
<w:r><w:t xml:space="preserve"> today</w:t><w:tab/><w:t>Next cell</w:t></w:r>
<w:r><w:pict><v:shape><v:textbox><w:txbxContent><w:p><w:r><w:t>In a box</w:t></w:r></w:p>
</w:txbxContent></v:textbox></v:shape></w:pict></w:r></w:p>"""


@functools.cache
def _blank_word_file():
    document = docx.Document()
    for style in document.styles:
        if style.type == WD_STYLE_TYPE.TABLE:
            style.delete()
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def blank_word_document():
    """Return python-docx's template without its hundred table styles, which are slow to parse."""
    return docx.Document(io.BytesIO(_blank_word_file()))


def word_document():
    document = blank_word_document()
    document.sections[0].header.paragraphs[0].text = "The header"
    paragraph = document.add_paragraph("The ")
    for part in ("re", "d dog"):  # Word divides runs anywhere.
        paragraph.add_run(part).bold = True
    paragraph.add_run(" runs & jumps.")
    paragraph._p.addnext(docx.oxml.parse_xml(_AWKWARD))
    document.add_table(1, 1).cell(0, 0).text = "A cell"
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def all_samples():
    texts = {"a.po": PO, "a.xlf": XLIFF_1, "b.xlf": XLIFF_2, "a.srt": SRT, "a.vtt": VTT}
    texts |= {"a.html": HTML, "a.md": MARKDOWN, "a.txt": "A title\n\nSee %s and\nmore, now.\n"}
    return {name: text.encode() for name, text in texts.items()} | {"a.docx": word_document()}


def _placeholders(text, flags):
    if "python-brace-format" in flags:
        return sorted(field for _, field, *_ in string.Formatter().parse(text) if field)
    text = text.replace("%%", "")
    return sorted(re.findall(r"%\(\w+\)[sd]|</?[ab]\b", text)), re.findall(r"%[^(]", text)


def _check_po(before, after):
    old, new = (polib.pofile(each.decode()) for each in (before, after))
    assert [(e.msgid, e.msgctxt, e.occurrences) for e in new] == [
        (e.msgid, e.msgctxt, e.occurrences) for e in old
    ]
    for was, entry in zip(old, new, strict=True):
        if was.msgstr or "credits" in was.msgid:
            assert (entry.msgstr, entry.flags) == (was.msgstr, was.flags)
            continue
        source = entry.msgid_plural or entry.msgid
        translation = entry.msgstr or [*entry.msgstr_plural.values()][-1]
        assert entry.fuzzy and translation.strip()
        if any("format" in flag for flag in entry.flags):
            assert _placeholders(translation, entry.flags) == _placeholders(source, entry.flags)
    if shutil.which("msgfmt"):
        command = ["msgfmt", "--check", "--use-fuzzy", "-o", "-", "-"]
        checked = subprocess.run(command, input=after, capture_output=True)
        assert not checked.returncode, checked.stderr


def _elements(root, without=()):
    return Counter(
        (e.tag, *sorted((k, v) for k, v in e.items() if k not in without)) for e in root.iter("*")
    )


def _check_xliff(before, after):
    old, new = (etree.fromstring(each) for each in (before, after))
    for kept in ("{*}source", "{*}note", "{*}data"):
        assert [[*e.itertext()] for e in new.iter(kept)] == [
            [*e.itertext()] for e in old.iter(kept)
        ]
    for unit in new.iter("{*}trans-unit", "{*}segment"):
        if not unit.xpath("ancestor-or-self::*[@translate='no']"):
            source = [*unit.iterchildren("{*}source", "{*}seg-source")][-1]
            inner = (sum(map(_elements, e), Counter()) for e in (source, unit.find("{*}target")))
            assert next(inner) == next(inner)


def _check_subtitles(before, after):
    def cues(data):
        blocks = re.split(r"\n{2,}", data.decode().strip())
        heads = [re.match(r"(?s)(.*?-->[^\n]*)?", block)[0] for block in blocks]
        has_text = [block != head for block, head in zip(blocks, heads, strict=True)]
        tags = re.findall(r"</?(?:i|font|v|c)\b[^>]*>|\{\\an8\}", data.decode())
        return heads, has_text, sorted(tags)

    assert cues(after) == cues(before)


def _check_html(before, after):
    prose = ["lang", "alt", "title", "content", "value", "placeholder", "aria-label", "summary"]
    old, new = (lxml.html.document_fromstring(each.decode()) for each in (before, after))
    assert _elements(new, prose) == _elements(old, prose)
    verbatim = "//script/text() | //style/text() | //pre/text() | //code/text() | //comment()"
    assert sorted(map(str, new.xpath(verbatim))) == sorted(map(str, old.xpath(verbatim)))


def _check_markdown(before, after):
    def page(data):
        # Admonitions become list items, so that CommonMark finds the code blocks within them.
        text = re.sub(r'(?m)^( *)(?:!!!|\?\?\?|===) [\w ]*"(.*)"$', r"\1-   # \2", data.decode())
        text = re.sub(r"(?s)\A---\n.*?\n---\n|<a id=[^>]*></a>", "", text)
        text = re.sub(r"(?m)^\[\^1\]: ", "-   ", text)
        return MarkdownIt().enable(["table", "strikethrough"]).render(text).encode()

    _check_html(page(before), page(after))


def _check_docx(before, after):
    old, new = (zipfile.ZipFile(io.BytesIO(each)) for each in (before, after))
    assert new.namelist() == old.namelist()
    for name in old.namelist():
        if not re.match(r"word/(document|header\d).xml", name):
            assert new.read(name) == old.read(name)
            continue
        roots = [etree.fromstring(each.read(name)) for each in (old, new)]
        looks = [{etree.tostring(e) for e in root.iter("{*}rPr")} for root in roots]
        for root in roots:
            etree.strip_elements(root, "{*}t", "{*}rPr", "{*}proofErr")
            etree.strip_tags(root, "{*}r")
        assert _elements(roots[1]) == _elements(roots[0]) and looks[1] == looks[0]
    assert docx.Document(io.BytesIO(after)).paragraphs


def _check_plain(before, after):
    assert [after.count(each) for each in (b"\n", b"%s")] == [before.count(b"\n"), 1]


def check_structure(name, before, after):
    """Check that the translation has all the placeholders and the structure of its source."""
    checks = {
        "po": _check_po,
        "xlf": _check_xliff,
        "srt": _check_subtitles,
        "vtt": _check_subtitles,
        "html": _check_html,
        "md": _check_markdown,
        "docx": _check_docx,
        "txt": _check_plain,
    }
    checks[name.rpartition(".")[2]](before, after)


def readings(name, data):
    """Return what a reader sees: each word, with the markup around it."""
    suffix = name.rpartition(".")[2]
    if suffix == "docx":
        root = etree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read("word/document.xml"))
        return [
            (
                letter,
                [e.tag for e in t.getparent().iterfind("{*}rPr/*")],
                t.getparent().getparent().tag,
            )
            for t in root.iter("{*}t")
            for letter in t.text.replace(" ", "")
        ], ["".join(p.itertext("{*}t")).split() for p in root.iter("{*}p")]
    if suffix == "md":
        data = MarkdownIt().enable("table").render(data.decode()).encode()
        data = re.sub(rb"<a id=[^>]*></a>", b"", data)
    if suffix in ("html", "md"):
        root = lxml.html.document_fromstring(data.decode())
        root.attrib.pop("lang", None)
        return lxml.html.tostring(root).split()
    return data.replace(b"lang: de", b"lang: en").replace(b"Language: de", b"Language: en")
