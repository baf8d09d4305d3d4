import pytest

from nmt.formats.columns import language_named
from nmt.text.languages import as_code, is_covered_by, is_known_language, spellings_of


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
        ("Lao", ["en", "lo"], ["lo"]),
        ("德语", ["zh", "de"], ["de"]),
    ],
)
def test_any_usual_spelling_of_a_code_matches(wanted, codes, found):
    assert spellings_of(wanted, codes) == found


def test_the_code_of_irish_is_not_taken_for_the_name_of_ga():
    assert as_code("ga") == as_code("Irish") == language_named("GA", ["en", "ga-IE"]) == "ga"
    assert is_covered_by("ga", "gle_Latn") and is_known_language("gaa")
