import pytest

from nmt.text.languages import spellings_of


@pytest.mark.parametrize(
    ("wanted", "codes", "found"),
    [
        *((each, ["en", "de"], ["de"]) for each in ("DE", "deu", "ger", "de-DE", "deu_Latn")),
        *((each, ["en", "de"], ["de"]) for each in ("German", "deutsch", "de_AT")),
        ("de", ["eng_Latn", "deu_Latn"], ["deu_Latn"]),
        ("fr", ["en_XX", "fr_XX"], ["fr_XX"]),
        ("pt_br", ["pt-PT", "pt-BR"], ["pt-BR"]),
        ("pt", ["pt-PT", "pt-BR"], ["pt-PT", "pt-BR"]),
        ("zh-TW", ["zho_Hans", "zho_Hant"], ["zho_Hant"]),
        ("zh-TW", ["zho-CN"], []),
        ("nl", ["en", "de"], []),
    ],
)
def test_any_usual_spelling_of_a_code_matches(wanted, codes, found):
    assert spellings_of(wanted, codes) == found
