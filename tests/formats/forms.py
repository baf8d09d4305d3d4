"""These helpers save the same pairs in each form, without any of nmt's own code."""

import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import polib

from tests.helpers import demo_lines

PAIRS = [
    ('"Stop," she said; he didn\'t.', "„Halt“, sagte sie; er tat es nicht."),
    ('"An open quote, never closed', "Ein offenes Zitat, nie geschlossen"),
    ("Fish & chips cost < 5 €", 'Fisch & Pommes kosten < 5 €"'),
    ("Use C:\\new | D:\\temp", "Nimm C:\\new | D:\\temp"),
    ("Größe 😀 in ‘quotes’", "Die Größe\u200d 😀 in ‚Zeichen‘"),
    *zip(demo_lines("train.en")[:60], demo_lines("train.de"), strict=False),
]


def lines(items, end="\n"):
    return "".join(item + end for item in items)


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(rows, **other_sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, content in (other_sheets | {"Pairs": rows}).items():
        sheet = book.create_sheet(title)
        for row in content:
            sheet.append(row)
    book.save(data)
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def marked_up(text, before, after):
    first, _, rest = escape(text).partition(" ")
    return f"{before}{first}{after} {rest}"


def tmx(pairs, declared="UTF-8"):
    bold = '<bpt i="1">&lt;b></bpt>', '<ept i="1">&lt;/b></ept>'
    units = (
        f'<tu><note>n</note><tuv xml:lang="DE"><seg>{marked_up(de, *bold)}</seg></tuv>'
        f'<tuv xml:lang="en-US"><seg>{marked_up(en, "<hi>", "</hi>")}</seg></tuv></tu>'
        for en, de in pairs
    )
    return f'<?xml version="1.0" encoding="{declared}"?>\n<tmx><body>\n{lines(units)}</body></tmx>'


def xliff_1(units, languages='source-language="en-GB" target-language="de-DE"'):
    namespaces = 'xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl"'
    body = lines(f'<trans-unit id="{n}">{unit}</trans-unit>' for n, unit in enumerate(units))
    return (
        f'<xliff version="1.2" {namespaces}><file {languages}><body>\n{body}</body></file></xliff>'
    )


def trados_unit(pairs, status="Translated"):
    source, target = (
        " ".join(f'<mrk mtype="seg" mid="{n}">{escape(text)}</mrk>' for n, text in enumerate(side))
        for side in zip(*pairs, strict=True)
    )
    segments = "".join(f'<sdl:seg id="{n}" conf="{status}"/>' for n in range(len(pairs)))
    return (
        f"<source>whole</source><seg-source>{source}</seg-source><target><g>{target}</g></target>"
        f"<sdl:seg-defs>{segments}</sdl:seg-defs>"
    )


def xliff_2(pairs):
    units = (
        f"<unit><segment><source>{marked_up(de, '<pc>', '</pc>')}</source>"
        f"<target>{marked_up(en, '<sc/>', '<ec/>')}</target></segment>"
        "<ignorable><source> </source></ignorable></unit>"
        for en, de in pairs
    )
    root = 'xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="de" trgLang="en"'
    return f"<xliff {root}><file>\n{lines(units)}</file></xliff>"


def catalogue(pairs):
    messages = polib.POFile(wrapwidth=30)
    messages.metadata = {"Language": "de_DE", "Content-Type": "text/plain; charset=UTF-8"}
    for source, target in pairs:
        messages.append(polib.POEntry(msgid=source, msgstr=target))
    return str(messages)


def segments(side, quote=str):
    body = lines(f'<seg id="{n}"> {quote(text)} </seg>' for n, text in enumerate(side))
    return f'<refset>\n<doc docid="a">\n{body}</doc>\n</refset>\n'


def forms(pairs):
    """Return {form: ({file: contents}, options)}. A lone file is simply given to --train."""
    en, de = zip(*pairs, strict=True)
    plain = {"x.en": lines(en), "x.de": lines(de)}
    tsv = lines(map("\t".join, pairs))
    numbered = [(f"s{n}", "2024-01-05", d, "checked", e, n / 7) for n, (e, d) in enumerate(pairs)]
    titled = [
        ("Our translations",),
        (),
        ("Exported by", "me"),
        ("ID", "Date", "Deutsch", "Status", "English (en-US)", "Score"),
        *numbered,
    ]
    flat = [{"id": n, "DE": d, "en": e} for n, (e, d) in enumerate(pairs)]
    talk = "<url>a</url>\n<talkid>1</talkid>\n"
    single = {
        "x.tsv": tsv,
        "x.txt": "\ufeff" + lines(["source\ttarget", *map("\t".join, pairs)], "\r\n"),
        "cr.tsv": tsv.replace("\n", "\r").rstrip(),
        "decomposed.tsv": unicodedata.normalize("NFD", tsv),
        "ids.tsv": lines(f"{n}\t{e}\t{d}\t0.5" for n, (e, d) in enumerate(pairs)),
        "excel.txt": delimited([("de", "en"), *zip(de, en, strict=True)], delimiter="\t").encode(
            "utf-16"
        ),
        "x.fastalign": lines(map(" ||| ".join, pairs)),
        "x.csv": delimited(pairs),
        "semicolons.csv": delimited(pairs, delimiter=";"),
        "pipes.csv": delimited([("eng", "ger"), *pairs], delimiter="|", quoting=csv.QUOTE_ALL),
        "declared.CSV": "sep=;\n" + delimited(titled, delimiter=";"),
        "titled.csv": delimited(titled),
        "x.xlsx": workbook(titled, Notes=[("Read me", "first")]),
        "bare.xlsx": workbook([(None, *pair) for pair in pairs]),
        "x.xlsx.gz": gzip.compress(workbook(pairs), mtime=0),
        "x.jsonl": lines(map(json.dumps, flat)),
        "x.json": json.dumps(flat, indent=1, ensure_ascii=False),
        "nested.jsonl.bz2": bz2.compress(
            lines(json.dumps({"translation": r}) for r in flat).encode()
        ),
        "x.tmx": tmx(pairs),
        "wide.xml": tmx(pairs, "UTF-16").encode("utf-16"),
        "converted.tmx.xz": lzma.compress(tmx(pairs, "UTF-16").encode()),
        "x.xlf": xliff_1(
            f"<source>{marked_up(e, '<g>', '</g><x/>')}</source><target>{escape(d)}</target>"
            "<alt-trans><target>no</target></alt-trans>"
            for e, d in pairs
        ),
        "x.sdlxliff": xliff_1([trados_unit(pairs[:3]), trados_unit(pairs[3:])]),
        "x.xliff": xliff_2(pairs),
        "x.po": catalogue(pairs),
        "x.tsv.zip": zipped({"x.tsv": tsv, "__MACOSX/._x.tsv": "\0"}),
        "opus.zip": zipped({"README": "hello", "x.ids": "1 1"} | plain),
    }
    several = {
        "prefix": (plain, "--train x"),
        "both named": (plain, "--train x.de --train x.en"),
        "one by one": (
            {"a": lines(en), "b": lines(de).encode("utf-16")},
            "--train-source a --train-target b",
        ),
        "folder": ({f"in/{name}": text for name, text in plain.items()}, "--train in"),
        "several": (
            {"a.po": catalogue(pairs[:2]), "b.tmx": tmx(pairs[2:])},
            "--train a.po --train b.tmx",
        ),
        "sgml": (
            {"x-src.en.sgm": segments(en), "x-ref.de.sgm": segments(de)},
            "--train x-src.en.sgm --train x-ref.de.sgm",
        ),
        "iwslt": (
            {"x.en.xml": segments(en, escape), "x.de.xml": segments(de, escape)},
            "--train x",
        ),
        "iwslt tags": (
            {"a.tags.en": talk + lines(en), "a.tags.de": talk + lines(de)},
            "--train a.tags",
        ),
        "by option": (
            {"x.csv": delimited([("b", "a", "c"), *zip(de, de, en, strict=True)])},
            "--train x.csv --source-column C --target-column 2",
        ),
        "encoding": ({"x.tsv": tsv.encode("gb18030")}, "--train x.tsv --encoding gb18030"),
    }
    return {name: ({name: data}, f"--train {name}") for name, data in single.items()} | several


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


ENGLISH = ["The ferry leaves at noon.", "Our kettle is broken again.", "She planted the beans."]
GERMAN = ["Die Fähre legt mittags ab.", "Unser Kocher ist wieder kaputt.", "Sie pflanzte Bohnen."]


def _segments(sentences):
    return lines(f'<seg id="{n}">{text}</seg>' for n, text in enumerate(sentences, 1))


def sgml(sentences):
    return (
        f'<refset setid="t">\n<doc docid="d">\n<p>\n{_segments(sentences)}</p>\n</doc>\n</refset>\n'
    )


def wmt_xml(systems=(), **more_references):
    """The file includes a test suite's document, which has no reference."""
    parts = [f'<src lang="en"><p>{_segments(ENGLISH)}</p></src>']
    for name, texts in {"A": GERMAN, **more_references}.items():
        parts.append(f'<ref lang="de" translator="{name}"><p>{_segments(texts)}</p></ref>')
    for name, texts in dict(systems).items():
        parts.append(f'<hyp system="{name}" lang="de"><p>{_segments(texts)}</p></hyp>')
    suite = f'<doc id="s" testsuite="x"><src lang="en"><p>{_segments(["Hi"])}</p></src></doc>'
    document = f'<doc id="d" origlang="en">{lines(parts)}</doc>'
    return f'<?xml version="1.0"?>\n<dataset id="t">\n{document}\n{suite}\n</dataset>\n'
