import csv
import json

import docx
import pytest

from tests.corpus.common import DEMO, dropped, pairs_of
from tests.helpers import write_lines

TEXT = [pair for pair in dict(DEMO).items() if all(side.endswith(".") for side in pair)]
SPLITS = ("train", "valid", "test")


def rows_of(sizes, first=0):
    names = [f"d{first + number}" for number, size in enumerate(sizes) for _ in range(size)]
    return [
        {"source": s, "target": t, "score": 0.99, "document": name, "source_sentences": [0]}
        for (s, t), name in zip(TEXT[20 * first :], names, strict=False)
    ]


def prepare_table(nmt, rows, name="a.jsonl", options=""):
    with (nmt.root / name).open("w", newline="") as stream:
        if name.endswith(".jsonl"):
            stream.writelines(f"{json.dumps(row)}\n" for row in rows)
        else:
            csv.writer(stream, delimiter="\t").writerows([rows[0], *map(dict.values, rows)])
    return nmt(f"prepare x -s en -t de --train {name} {options}").stderr


def documents_by_split(nmt, rows):
    owners = {row["source"]: row["document"] for row in rows}
    found = [{owners[source] for source, _ in pairs_of(nmt, split)} for split in SPLITS]
    assert all(found) and sum(map(len, found)) == len(set.union(*found))
    return found


@pytest.mark.parametrize("name", ["a.jsonl", "a.tsv"])
@pytest.mark.parametrize("sizes", [[20] * 30, [50] * 7, [400, 3, 9, 25, 60, 12]])
def test_a_table_is_held_out_by_document(nmt, name, sizes):
    rows = rows_of(sizes)
    notes = prepare_table(nmt, rows, name)
    _, valid, test = documents_by_split(nmt, rows)
    assert f"from {len(valid) + len(test)} whole documents" in notes
    assert len(pairs_of(nmt)) >= len(rows) / 2 and not dropped(nmt)


def test_doubtful_links_are_trained_on_but_never_held_out(nmt):
    rows = [row | {"score": 0.99 if n % 4 else 0.5} for n, row in enumerate(rows_of([20] * 20))]
    prepare_table(nmt, rows)
    train, *_ = documents_by_split(nmt, rows)
    assert len(pairs_of(nmt)) == 20 * len(train)
    held_out = {source for split in SPLITS[1:] for source, _ in pairs_of(nmt, split)}
    assert not held_out & {row["source"] for row in rows[::4]}
    assert {reason for reason, _ in dropped(nmt)} == {"doubtful"}


def test_the_editions_of_a_document_stay_in_one_split(nmt):
    first = rows_of([24] * 10)
    second = [row | {"document": f"new {row['document']}"} for row in first]
    for row in second[::6]:
        row |= {"source": f"Today {row['source']}", "target": f"Heute {row['target']}"}
    prepare_table(nmt, first + second)
    documents_by_split(nmt, [row | {"document": row["document"][-2:]} for row in first + second])


def test_documents_get_their_share_of_the_sets_beside_other_pairs(nmt):
    rows = rows_of([30] * 12)
    loose = [
        {"source": source, "target": target, "document": ""} for source, target in TEXT[400:800]
    ]
    prepare_table(nmt, rows + loose)
    for split in SPLITS[1:]:
        sources = {source for source, _ in pairs_of(nmt, split)}
        assert len(sources & {row["source"] for row in rows}) == 30 < len(sources)


def test_a_few_large_documents_do_not_cost_half_the_corpus(nmt):
    assert "too few documents" in prepare_table(nmt, rows_of([50] * 4))
    assert len(pairs_of(nmt)) == 180


def test_the_sets_keep_their_documents_and_grow_from_new_ones(nmt):
    old, new = rows_of([20] * 10), rows_of([20] * 30, first=10)
    prepare_table(nmt, old)
    before = documents_by_split(nmt, old)
    assert "Warning" not in prepare_table(nmt, new + old)
    after = documents_by_split(nmt, old + new)
    assert all(a < b for a, b in zip(before, after, strict=True))


def test_sets_that_were_drawn_by_sentence_stay(nmt):
    rows = rows_of([20] * 10)
    prepare_table(nmt, [{"source": row["source"], "target": row["target"]} for row in rows])
    before = [pairs_of(nmt, split) for split in SPLITS]
    prepare_table(nmt, rows)
    assert [pairs_of(nmt, split) for split in SPLITS] == before


def test_one_document_gives_up_single_sentences_with_a_warning(nmt):
    assert "too few documents" in prepare_table(nmt, rows_of([200]))
    assert [len(pairs_of(nmt, split)) for split in SPLITS] == [180, 10, 10]


def write_documents(root, pattern, rows):
    """Each language has paragraphs of another size, so that no two lines match."""
    for name in dict.fromkeys(row["document"] for row in rows):
        for code, side, step in (("en", "source", 3), ("de", "target", 4)):
            own = [row[side] for row in rows if row["document"] == name]
            paragraphs = [" ".join(own[n : n + step]) for n in range(0, len(own), step)]
            (path := root / pattern.format(name=name, lang=code)).parent.mkdir(exist_ok=True)
            if path.suffix == ".docx":
                document = docx.Document()
                for paragraph in paragraphs:
                    document.add_paragraph(paragraph)
                document.save(path)
            else:
                write_lines(path, [line for paragraph in paragraphs for line in (paragraph, "")])


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("{lang}/{name}.docx", "--train-source en --train-target de"),
        pytest.param("{lang}/{name}.txt", "--train en --train de", marks=pytest.mark.slow),
        pytest.param("{lang}/{name}.md", "--train {lang} --both-ways", marks=pytest.mark.slow),
        pytest.param("all/{name}.{lang}.md", "--train all", marks=pytest.mark.slow),
    ],
)
def test_folders_of_documents_are_aligned_and_held_out_whole(nmt, pattern, options):
    rows = rows_of([18] * 8)
    write_documents(nmt.root, pattern, rows)
    assert "2 whole documents" in nmt(f"prepare x -s en -t de {options}").stderr
    assert "up to date" in nmt(f"prepare x -s en -t de {options}").stderr
    assert set(pairs_of(nmt, "test")) <= set(TEXT)
    if "both" not in options:
        assert len(set(pairs_of(nmt)) & set(TEXT)) > 0.95 * 4 * 24
        documents_by_split(nmt, rows)
    write_documents(nmt.root, pattern, rows_of([24], first=50))
    assert "preparing it again" in nmt("prepare x").stderr


def test_the_user_may_overrule_what_is_a_document(nmt):
    paragraphs = [
        [" ".join(p[side] for p in TEXT[n : n + 2]) for n in range(0, 30, 2)] for side in (0, 1)
    ]
    for code, lines in zip(("en", "de"), paragraphs, strict=True):
        write_lines(nmt.root / f"a.{code}.txt", lines)
    command = "prepare x -s en -t de --train a.en.txt --train a.de.txt"
    nmt(f"{command} --no-align")
    assert "up to date" in nmt(command).stderr and len(pairs_of(nmt)) == 15
    nmt(command.replace(" x ", " y "))
    assert (nmt.root / "data/y/train.en").read_text().splitlines() == [s for s, _ in TEXT[:30]]

    write_lines(nmt.root / "b.en", [source for source, _ in TEXT[:30]])
    write_lines(nmt.root / "b.de", [target for _, target in TEXT[:10] + TEXT[11:30]])
    command = "prepare x --train-source b.en --train-target b.de"
    assert "nmt align" in nmt.fails(command)
    nmt(f"{command} --align")
    assert len(set(pairs_of(nmt)) & set(TEXT)) >= 27
