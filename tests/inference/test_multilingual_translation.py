import json
import runpy
import subprocess
import sys

import pytest
import sacrebleu
import torch

import nmt as library
from nmt import NmtError, Translator
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from tests.helpers import MICRO, pack, write_lines
from tests.interop.stand_ins import make_marian
from tests.three_languages import language_of, rows

ROWS = rows("test", 12)
ENGLISH = [row["en"] for row in ROWS]
TEXT = "\n".join(ENGLISH)


def load(cli):
    return Translator.load(cli.run("many") / "best")


@pytest.mark.parametrize(("source", "target"), [("en", "de"), ("en", "fr"), ("de", "en")])
def test_it_writes_the_language_that_is_asked_for(many, source, target):
    sources = [row[source] for row in ROWS]
    result = many(f"generate -i - -s {source} -t {target}", "\n".join(sources))
    lines = result.stdout.splitlines()
    assert set(map(language_of, lines)) == {target} and "not trained on" not in result.stderr
    assert load(many).translate(sources, source_lang=source, target_lang=target) == lines
    assert many(f"generate -s {source} -t {target}").stdout == result.stdout
    assert (many.run("many") / f"translations/test.{source}-{target}.{target}").exists()


@torch.no_grad()
def test_greedy_search_and_its_scores_are_those_of_a_plain_loop(many):
    folder = many.run("many") / "best"
    model, (tokenizer, _) = load_model(ModelFolder(folder)), ModelFolder(folder).vocabulary
    ids, eos = tokenizer.language_ids, tokenizer.eos_id
    is_tagged = model.config.tokens.language_tokens == "source_tag"
    for line in ENGLISH[:4]:
        source = [ids["de" if is_tagged else "en"], *tokenizer.encode([line])[0], eos]
        forced, written, scores = [] if is_tagged else [ids["de"]], [], []
        while eos not in written:
            states = model(*pack([source]), *pack([[*forced, *written, eos]]))
            score, token = model.logits(states)[-1].log_softmax(0).max(0)
            written, scores = [*written, token.item()], [*scores, score.item()]
        ((found,),) = load(many).alternatives([line], target_lang="de", beam=1)
        assert found.text == tokenizer.decode(written[:-1])
        assert found.token_scores == pytest.approx(scores, abs=1e-3)
        (forced_scores,) = load(many).log_probs([line], [found.text], target_lang="de")
        if tokenizer.encode([found.text]) == [written[:-1]]:
            assert forced_scores == pytest.approx(scores, abs=1e-3)


def test_a_missing_or_unknown_language_gets_the_list(many):
    assert "de, fr, en. Choose one with --target-lang" in many.fails("generate -i -", TEXT)
    assert "no language nl. Choose from: en, de, fr" in many.fails("generate -i - -t nl", TEXT)
    assert "en-de, en-fr, de-en, fr-en" in many.fails("generate")
    with pytest.raises(NmtError, match="de, fr"):
        load(many).translate(ENGLISH, source_lang="en")


def test_what_only_one_direction_fits_may_be_left_out_or_spelt_otherwise(many):
    german = many("generate -i - -s en -t de", TEXT).stdout
    for options in ("-t de", "-t DE", "-t deu_Latn -s eng", "-t German"):
        assert many(f"generate -i - {options}", TEXT).stdout == german
    assert language_of(many("generate -i - -s de", ROWS[0]["de"]).stdout) == "en"


def test_an_unseen_direction_works_with_a_notice(many):
    result = many("generate -s de -t fr")
    assert len(result.stdout.splitlines()) == 12 and "not trained on de-fr" in result.stderr
    assert "BLEU" in many("score -s de -t fr").stdout


def test_a_language_token_in_the_text_stays_text(many):
    translator = load(many)
    (ids,) = translator.vocabulary.source.encode([">>fr<< The dog"])
    assert not set(ids) & set(translator.vocabulary.source.language_ids.values())
    drawn = translator.translate(ENGLISH, target_lang="de", sampling=True, temperature=9)
    assert ">>" not in "".join(drawn)


@pytest.mark.parametrize(
    "options",
    [
        "--beam 1",
        "--nbest 2",
        "--sampling --temperature 0.3",
        "--mbr 3 --temperature 0.3",
        "--no-repeat-ngram 3",
        "--precision int8",
        "--split-sentences",
        "--batch-size 1",
        "--model runs/many/best --model runs/many/last",
        pytest.param("--devices 2", marks=pytest.mark.slow),
        pytest.param("--compile", marks=pytest.mark.slow),
    ],
)
def test_every_way_to_decode_keeps_to_the_language(many, options):
    write_lines(many.root / "in.en", ENGLISH[:5])
    for code in ("de", "fr"):
        lines = many(f"generate -i in.en -t {code} --format jsonl {options}").stdout.splitlines()
        found = [language_of(json.loads(line)["text"]) for line in lines]
        may_stray = "--temperature" in options  # So small a model may draw a foreign word.
        assert len(found) >= 5 and found.count(code) >= len(found) - may_stray


def test_prefixes_glossaries_and_alignments_know_nothing_of_language_tokens(many):
    translator, line = load(many), "The dog sees the ball."
    (found,) = translator.translate([line], target_lang="de", prefixes=["Ein Pferd"])
    assert found.startswith("Ein Pferd ")
    write_lines(many.root / "terms.tsv", ["en\tde\tfr", "dog\tKatze\tESROH", "ball\tBall\t"])
    for code, term in (("de", "Katze"), ("fr", "ESROH")):
        assert term in many(f"generate -i - -t {code} --glossary terms.tsv", line).stdout
    write_lines(many.root / "german.csv", ["en,de", "dog,Hund"])
    assert "no column for fr" in many.fails("generate -i - -t fr --glossary german.csv", line)
    assert "--source-lang" in many.fails("generate -i - -t en --glossary terms.tsv", line)
    ((found,),) = translator.alternatives([line], target_lang="fr", alignments=True)
    assert [target for _, target in found.alignment] == list(range(len(found.text.split())))
    assert {source for source, _ in found.alignment} <= set(range(5))


def test_a_job_is_not_continued_in_another_language(many):
    write_lines(many.root / "in.en", ENGLISH)
    for code in ("de", "fr"):
        many(f"generate -i in.en -o out -t {code}")
        assert set(map(language_of, (many.root / "out").read_text("utf-8").splitlines())) == {code}


def test_attention_shows_the_language_tokens(many):
    many("attention 'The dog sees the ball.' -t fr --output pictures")
    page = next((many.root / "pictures").glob("*.html")).read_text("utf-8")
    assert "fr\\u003c\\u003c" in page or "fr&lt;&lt;" in page
    assert "--target-lang" in many.fails("attention Hello")


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
def test_an_export_translates_as_we_do_in_each_direction(many, format):
    many(f"export --run many --format {format} --output out")
    script = many.root / "out/translate.py"
    translate = runpy.run_path(str(script))["translate"]
    for source, target in [("en", "de"), ("en", "fr"), ("fr", "en")]:
        lines, codes = [row[source] for row in ROWS], {"source_lang": source, "target_lang": target}
        expected = load(many).translate(lines, beam=1, max_len_a=0, max_len_b=30, **codes)
        assert translate(lines, beam=1, max_length=30, **codes) == expected
    if format == "ctranslate2":
        command = [sys.executable, script, "-s", "en", "-t", "fr"]
        assert language_of(subprocess.check_output(command, input=ENGLISH[0], text=True)) == "fr"


def test_a_bilingual_model_takes_its_own_languages_and_no_other(trained):
    plain = trained("generate -i -", TEXT).stdout
    assert trained("generate -i - -s English -t deu", TEXT).stdout == plain
    assert "into de, and not into fr" in trained.fails("generate -i - -t fr", TEXT)
    assert Translator.load(trained.run("mine") / "best").directions == [("en", "de")]


def test_models_that_differ_in_their_language_tokens_are_no_ensemble(three):
    for placement in ("source_tag", "both_sides"):
        three(
            f"train {MICRO} train.max_steps=1 search.max_len_b=2 --run {placement} "
            f"train.language_tokens={placement}"
        )
    models = "--model runs/source_tag/last --model runs/both_sides/last"
    assert "train.language_tokens" in three.fails(f"generate -i - -t de {models}", TEXT)


def test_an_opus_mt_model_takes_t_in_place_of_a_typed_tag(nmt):
    theirs, tokenizer = make_marian(nmt.root / "opus", tags=[">>deu<<", ">>fra<<"])
    assert "-t: deu, fra" in nmt("import opus -o ours").stderr
    translator, search = (
        library.Translator.load(nmt.root / "ours"),
        {"max_len_a": 0, "max_len_b": 6},
    )

    def scores(line, **languages):
        return translator.alternatives([line], beam=1, **search, **languages)[0][0].token_scores

    for code, tag in (("de", ">>deu<<"), ("French", ">>fra<<")):
        assert scores(ENGLISH[0], target_lang=code) == scores(f"{tag} {ENGLISH[0]}")
        inputs = tokenizer(f"{tag} {ENGLISH[0]}", return_tensors="pt")
        start = torch.tensor([[theirs.config.decoder_start_token_id]])
        first = theirs(**inputs, decoder_input_ids=start).logits[0, 0].log_softmax(0).max()
        assert scores(ENGLISH[0], target_lang=code)[0] == pytest.approx(first.item(), abs=1e-3)
    errors = nmt("generate --model ours -i - -t de search.max_len_b=2", ">>fra<< Hi").stderr
    assert "its own tag asks for fra" in errors
    assert "Choose from: deu, fra" in nmt.fails("generate --model ours -i - -t nl", "Hi")


def test_a_shortlist_has_a_list_for_each_target_language(many, monkeypatch):
    monkeypatch.setattr("nmt.distillation.shortlist_learning.COMMON", 12)
    for target in ("de", "fr"):
        command = f"generate -s en -t {target} --beam 1"
        whole, listed = (
            sacrebleu.corpus_chrf(many(each).stdout.splitlines(), [[row[target] for row in ROWS]])
            for each in (command, f"{command} --shortlist")
        )
        assert listed.score > whole.score - 3
    assert "shortlist is only for" in many.fails("generate -s de -t fr -i - --shortlist", "Hund\n")


def test_a_student_learns_one_direction_of_a_multilingual_teacher(many):
    student = f"{MICRO} train.max_steps=2 search.max_len_b=2"
    command = f"distill --teacher runs/many/best --teacher-beam 1 {student}"
    assert "Choose one of those" in many.fails(command)
    assert "word by word" in many.fails(f"{command} -s fr -t en --word-level")
    many(f"{command} -s fr -t en")
    (corpus,) = many.root.glob("data/x-distilled-*")
    teacher = many(f"generate --run many -s fr -t en --beam 1 -i {corpus}/train.fr").stdout
    assert (corpus / "train.en").read_text("utf-8") == teacher
    assert (corpus / "test.en").read_bytes() == (many.root / "raw/test.en").read_bytes()
    assert (many.run("x-fr-en-student") / "student").exists()
