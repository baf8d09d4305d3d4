"""A PO catalogue that is read as a corpus may state the language of its msgids."""

CATALOGUE = (
    'msgid ""\nmsgstr "Language: de\\nX-Source-Language: fr\\n"\n\n'
    'msgid "Un chien court."\nmsgstr "Ein Hund rennt."\n'
)


def test_msgids_are_taken_for_the_language_that_the_header_states(nmt):
    (nmt.root / "a.po").write_text(CATALOGUE)
    assert "translates from fr into de" in nmt.fails("prepare x -s en -t de --train a.po")
    assert "usually English" not in nmt("prepare y -s de -t fr --train a.po").stderr
    assert (nmt.root / "data/y/train.fr").read_text() == "Un chien court.\n"
