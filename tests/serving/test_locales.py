"""Published models' language codes stay inside. Clients and files get real locale codes."""

import json

import pytest
from babel import Locale
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_CODES

from nmt.serving.language_pairs import Pairs, name_of
from nmt.text.directions import Direction
from nmt.text.languages import locale_codes, short_code, spellings_of
from tests.interop import published

LISTS = {
    "nllb": NLLB_CODES,
    "m2m100": published.M2M_CODES["m2m100"],
    "mbart": published.MBART_CODES,
}
EXPECTED = {
    "nllb": "kor_Hang=ko twi_Latn=tw aka_Latn=ak apc_Arab=apc ajp_Arab=ajp pbt_Arab=ps quy_Latn=qu "
    "fuv_Latn=ff tgl_Latn=tl zho_Hans=zh zho_Hant=zh-Hant arb_Arab=ar prs_Arab=fa-AF nob_Latn=nb",
    "m2m100": "ns=nso tl=tl no=no",
    "mbart": "en_XX=en fr_XX=fr de_DE=de ar_AR=ar zh_CN=zh sw_KE=sw tl_XX=tl",
}


@pytest.mark.parametrize("family", LISTS)
def test_each_language_has_a_real_code_of_its_own(family):
    locales, english = locale_codes(LISTS[family]), Locale("en")
    assert dict(each.split("=") for each in EXPECTED[family].split()).items() <= locales.items()
    assert len(set(locales.values())) == len(set(map(name_of, locales.values()))) == len(locales)
    served = Pairs([(Direction(ours, ours), Direction(own, own)) for own, ours in locales.items()])
    for own, ours in locales.items():
        language, _, variety = ours.partition("-")
        assert language in english.languages or len(language) == 3  # CLDR names all of ISO 639-1.
        assert variety in ("", *english.scripts, *english.territories)
        assert short_code(ours) == ours  # A format shortens the code again as it writes it.
        assert spellings_of(ours, locales) == [own]
        assert served.find(own) == served.find(ours.upper()) == ours


def test_the_list_of_nllb_is_the_published_one(public_data):
    path = public_data / "published-models/nllb-200-1.3B/special_tokens_map.json"
    assert set(json.loads(path.read_text())["additional_special_tokens"]) == set(NLLB_CODES)


def test_other_models_keep_their_varieties():
    codes = ["de_DE", "de_CH", "pt_BR", "bn_IN", "quy"]
    assert list(locale_codes(codes).values()) == ["de-DE", "de-CH", "pt-BR", "bn-IN", "quy"]
    assert list(locale_codes(["en_XX", "de_DE", "de_CH"]).values()) == ["en", "de", "de-CH"]
    assert list(locale_codes(["deu_Latn", "de"]).values()) == ["deu-Latn", "de"]
    for wanted, code in {"ko-KR": "kor_Hang", "no": "nob_Latn", "fil": "tgl_Latn"}.items():
        assert spellings_of(wanted, NLLB_CODES) == [code]


@pytest.mark.parametrize(
    ("family", "target", "written"),
    [
        ("mbart", "fr", "fr"),
        ("mbart", "de_DE", "de"),
        pytest.param("nllb", "twi_Latn", "tw", marks=pytest.mark.slow),
    ],
)
def test_in_files_and_in_the_server(nmt, start, monkeypatch, family, target, written):
    monkeypatch.setattr(published, "NLLB_CODES", NLLB_CODES)
    published.make_published(nmt.root / "hub", family)
    nmt("import hub -s en --output ours")
    files = {
        "a.po": ('msgid "A dog."\nmsgstr ""\n', f'"Language: {written}\\n"'),
        "a.html": ('<html lang="en"><p>A dog.</p></html>', f'<html lang="{written}">'),
        "a.xlf": (
            '<xliff version="1.2"><file source-language="en"><body/></file></xliff>',
            f'target-language="{written}"',
        ),
    }
    client = start(model=nmt.root / "ours", beam=1, max_len_a=0, max_len_b=3)
    listed = {each["code"]: each["targets"] for each in client.get("/languages").json()}
    assert len(listed) == len(LISTS[family]) and {written, "ko"} <= set(listed["en"])
    for name, (text, expected) in files.items():
        (nmt.root / name).write_text(text)
        nmt(f"translate {name} --model ours -t {target} -o out-{name} --beam 1 search.max_len_b=3")
        assert expected in (nmt.root / f"out-{name}").read_text()
        fields = {"source": "en", "target": target}
        answer = client.post("/translate_file", data=fields, files={"file": (name, text.encode())})
        assert expected in client.get(answer.json()["translatedFileUrl"]).text
