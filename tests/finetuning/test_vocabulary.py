"""Test how a vocabulary gets new letters, subwords and languages, and how it is trimmed."""

import functools
import itertools
import runpy
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from nmt import Translator
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from nmt.text.languages import spellings_of
from nmt.tokenizers.changes import learn_merges
from tests.helpers import MICRO, demo_lines, write_lines
from tests.interop.common import SENTENCES
from tests.interop.published import make_published
from tests.interop.stand_ins import make_marian

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
SHORT = "train.max_steps=1 search.max_len_b=3 search.beam=1"
GREEDY = {"beam": 1, "max_len_a": 0, "max_len_b": 10}
POLISH = [
    line.replace("l", "ł").replace("e", "ę") + " Łukasz" for line in demo_lines("test.de")[:30]
]


def start_from(nmt, family, code="de", lines=POLISH):
    if family == "opus":
        make_marian(nmt.root / "hub", tags=[">>de<<", ">>nl<<"])
    elif family == "separate":
        make_marian(nmt.root / "hub", separate=True)
    else:
        make_published(nmt.root / "hub", family)
    nmt("import hub --output ours")
    write_lines(nmt.root / "train.en", demo_lines("test.en")[: len(lines)])
    write_lines(nmt.root / f"train.{code}", lines)
    nmt(f"prepare mine -s en -t {code} --train train holdout.valid=2 holdout.test=0")


def translations(folder, sentences=SENTENCES):
    return Translator.load(folder).translate(
        sentences, source_lang="en", target_lang="de", **GREEDY
    )


@pytest.mark.parametrize("family", ["t5", slow("m2m100"), "opus", slow("separate")])
def test_missing_letters_are_named_and_added_and_nothing_old_changes(nmt, family):
    start_from(nmt, family)
    errors = nmt(f"train --run a --init-from ours {SHORT}").stderr
    named = next(line for line in errors.splitlines() if "cannot spell" in line)
    assert named.startswith("Adding") and all(letter in named for letter in "Łłę")
    assert "hold <unk>" not in errors
    old, new = (
        ModelFolder(each).vocabulary for each in (nmt.root / "ours", nmt.run("a") / "start")
    )
    assert new.target.decode(new.target.encode(POLISH[:1])[0]) == POLISH[0]
    for before, after in zip(old, new, strict=True):
        assert after.pieces(range(before.size)) == before.pieces(range(before.size))
        assert after.language_ids == before.language_ids
    assert new.source.encode(SENTENCES) == old.source.encode(SENTENCES)
    assert translations(nmt.run("a") / "start") == translations(nmt.root / "ours")


def test_unk_that_remains_in_targets_or_output_gets_a_warning(nmt):
    start_from(nmt, "t5", lines=[f"{line} Łukasz" for line in demo_lines("test.de")[:30]])
    command = "train --run a --init-from ours train.add_characters=false"
    errors = nmt(f"{command} {SHORT}").stderr
    assert "<unk> stands for" in errors and "28 training targets of mine hold <unk>" in errors
    result = nmt("generate --run a --input - --prefix Łukasz search.max_len_b=2", "Hello")
    assert result.stdout.startswith("<unk>") and "wrote <unk>" in result.stderr


@pytest.mark.parametrize(
    ("family", "german"), [("nllb", "deu_Latn"), slow("madlad", "de"), slow("opus", "de")]
)
def test_a_new_language_starts_as_its_relative(nmt, family, german):
    start_from(nmt, family, "gsw")
    errors = nmt(f"train --run b --init-from ours {SHORT}").stderr
    assert "gsw (Swiss German), which starts as the mean" in errors
    assert "fr does not" in nmt.fails(f"train --run c --init-from ours --related fr=de {SHORT}")
    assert "no language ko" in nmt.fails(f"train --run c --init-from ours --related gsw=ko {SHORT}")
    errors = nmt(f"train --run a --init-from ours --related gsw=German {SHORT}").stderr
    assert f"gsw (Swiss German), which starts as {german}" in errors
    start = Translator.load(nmt.run("a") / "start")
    assert start.translate(SENTENCES, **GREEDY) == translations(nmt.root / "ours")
    assert translations(nmt.run("a") / "last")  # Its old languages are still there.
    again = f"train --init-from runs/a/last {SHORT} --run"
    assert "has gsw already" in nmt.fails(f"{again} d --related gsw=de")
    assert "name a new --run" in nmt.fails(f"{again} a")


def test_a_variety_shares_its_languages_token_unless_it_is_given_its_own(nmt):
    start_from(nmt, "nllb", "de-CH")
    errors = nmt(f"train --run a --init-from ours {SHORT}").stderr
    assert "de-CH under the token of deu_Latn (German). Name it in --related" in errors
    assert "Training en under" not in errors
    nmt(f"train --run b --init-from ours --related de-CH=de {SHORT}")
    languages = Translator.load(nmt.run("b") / "last").languages
    assert [languages.find(code) for code in ("de-CH", "de")] == ["de-CH", "deu_Latn"]


def test_an_unknown_code_that_is_near_one_of_the_models_is_pointed_out(nmt):
    start_from(nmt, "nllb", "dee")
    errors = nmt(f"train --run a --init-from ours {SHORT}").stderr
    assert "If dee is a typo, the model has deu_Latn (German)" in errors


NLLB = "aka_Latn twi_Latn pes_Arab prs_Arab pbt_Arab quy_Latn fuv_Latn srp_Cyrl swh_Latn ajp_Arab"


@pytest.mark.parametrize(
    ("written", "code"),
    [
        *[(each, "twi_Latn") for each in ("tw", "twi", "Twi")],
        *[(each, "pes_Arab") for each in ("fa", "Persian", "pes")],
        *[(each, "prs_Arab") for each in ("Dari", "fa-AF", "prs")],
        *[(each, "pbt_Arab") for each in ("ps", "Pashto")],
        *{"ak": "aka_Latn", "qu": "quy_Latn", "ff": "fuv_Latn", "ajp": "ajp_Arab"}.items(),
        *{"cnr": None, "quz": None, "sr": "srp_Cyrl"}.items(),
    ],
)
def test_nllbs_codes_are_found_by_the_usual_ones(written, code):
    assert spellings_of(written, [*NLLB.split(), "apc_Arab"]) == ([code] if code else [])


PLAIN = [line for line in demo_lines("test.de") if line.isascii()][:12]
REWRITTEN = [f'{line} 5 m³ ta³³ k’a’ mi\u200cra "so", 3 %' for line in PLAIN]


def round_trip(tokenizer, lines):
    return list(map(tokenizer.decode, tokenizer.encode(lines)))


@pytest.mark.parametrize("family", ["nllb", slow("t5"), slow("opus"), "separate"])
def test_characters_that_normalisation_rewrites_are_kept_in_training_and_exports(nmt, family):
    start_from(nmt, family, lines=REWRITTEN)
    errors = nmt(f"train --run a --init-from ours {SHORT}").stderr
    assert "would rewrite: ³" in errors and "hold <unk>" not in errors
    old, kept = (
        ModelFolder(each).vocabulary.target for each in (nmt.root / "ours", nmt.run("a") / "last")
    )
    assert round_trip(kept, REWRITTEN) == REWRITTEN
    assert list(map(kept.cut, PLAIN)) == list(map(old.cut, PLAIN))
    # Other characters are still normalised, and so are spaces and accents.
    assert kept.cut("ﬁ² gru\u0308n\xa0und\u2009so") == kept.cut("fi2 grün und so")
    nmt("export --run a --format transformers --output out")
    theirs = transformers.AutoTokenizer.from_pretrained(nmt.root / "out")
    ids = theirs(text_target=REWRITTEN, add_special_tokens=False).input_ids
    assert ids == kept.encode(REWRITTEN)
    nmt("export --run a --format ctranslate2 --output fast")
    script = runpy.run_path(str(nmt.root / "fast/translate.py"))
    assert script["target"].split(REWRITTEN[0]) == kept.cut(REWRITTEN[0])
    nmt(f"train --run again --init-from runs/a/last {SHORT}")
    assert ModelFolder(nmt.run("again") / "last").vocabulary.target.hash == kept.hash


@pytest.mark.parametrize("family", [slow("t5"), "separate"])
def test_the_sources_characters_are_kept_and_start_near_what_they_became(nmt, family):
    start_from(nmt, family, lines=PLAIN)
    sources = [f"{line} mª" for line in demo_lines("test.en")[:12]]
    write_lines(nmt.root / "train.en", sources)
    nmt("prepare other -s en -t de --train train holdout.valid=2 holdout.test=0")
    nmt(f"train --run a --init-from ours {SHORT}")
    start = Translator.load(nmt.run("a") / "start")
    source, rows = (
        start.vocabulary.source,
        load_model(ModelFolder(nmt.run("a") / "start")).source_weight,
    )
    assert round_trip(source, ["mª"]) == ["mª"]
    pieces = source.pieces(range(source.size))
    distances = (rows - rows[pieces.index("ª")]).norm(dim=1)
    assert pieces[distances.argsort()[1]] == "a"


def test_nllb_reads_a_no_break_space_of_the_text_as_a_space(nmt):
    """Moses's rules would delete the first of these, and turn the second into a dot."""
    start_from(nmt, "nllb", lines=[f"{line} Ja\xa0! 10\xa0000" for line in PLAIN])
    nmt(f"train --run a --init-from ours {SHORT}")
    kept = ModelFolder(nmt.run("a") / "last").vocabulary.target
    assert round_trip(kept, ["Ja\xa0! 10\xa0000"]) == ["Ja ! 10 000"]


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ("--init-from ours train.keep_characters=false", "train.keep_characters=false"),
        ("--init-from ours train.add_characters=false", "train.add_characters=false"),
        (
            "--vocabulary-from ours train.criterion=distillation train.teachers=[ours] "
            f"train.both_ways_share=0 train.max_length=100 {MICRO} model.tie_embeddings=none",
            "train.teachers",
        ),
    ],
)
def test_a_vocabulary_that_must_stay_as_it_is_names_what_it_rewrites(nmt, options, setting):
    start_from(nmt, "separate", lines=[f"{line} mª" for line in PLAIN])
    errors = nmt(f"train --run a {options} {SHORT}").stderr
    assert f"With {setting}, the model rewrites 1 character" in errors and "ª→a" in errors
    old, new = (ModelFolder(each).vocabulary for each in (nmt.root / "ours", nmt.run("a") / "last"))
    assert round_trip(new.target, ["mª"]) == ["ma"]
    assert new.hash == old.hash or "keep" in setting


@pytest.mark.parametrize("family", ["t5", slow("nllb")])
def test_new_subwords_shorten_the_text_and_still_spell_it(nmt, family):
    start_from(nmt, family)
    nmt(f"train --run letters --init-from ours {SHORT}")
    assert (
        "Adding 20 subwords."
        in nmt(f"train --run a --init-from ours train.add_subwords=20 {SHORT}").stderr
    )
    before, after = (
        ModelFolder(nmt.run(run) / "last").vocabulary.target for run in ("letters", "a")
    )
    assert after.size == before.size + 20
    long, short = (sum(map(len, each.encode(POLISH))) for each in (before, after))
    assert short < long - 20 * 4
    assert list(map(after.decode, after.encode(POLISH[:9]))) == POLISH[:9]


def plain_merges(counts, most):
    """Follow BPE's definition, and count all pairs anew before each merge."""
    words, merges = {" ".join(word): n for word, n in counts.items()}, []
    known = set("abc")
    while len(merges) < most:
        uses = Counter()
        for word, count in words.items():
            for pair in itertools.pairwise(word.split()):
                uses[pair] += count
        options = [(-n, pair) for pair, n in uses.items() if n >= 5 and "".join(pair) not in known]
        if not options:
            break
        merges.append(pair := min(options)[1])
        known.add("".join(pair))
        old, new = f" {pair[0]}  {pair[1]} ", f" {''.join(pair)} "
        words = {f" {'  '.join(w.split())} ".replace(old, new): n for w, n in words.items()}
    return merges


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.dictionaries(st.text("abc", min_size=1, max_size=7).map(tuple), st.integers(1, 9)))
def test_the_merges_are_those_of_plain_bpe(counts):
    assert [each.parts for each in learn_merges(counts, 12, set("abc"))] == plain_merges(counts, 12)


@pytest.mark.parametrize("to", ["alphabet", "text"])
@pytest.mark.parametrize("family", ["nllb", slow("t5"), slow("opus")])
def test_trimming_keeps_how_the_text_is_cut_and_each_kept_pieces_row(nmt, family, to):
    lines = [line for line in demo_lines("test.de") if line.isascii()][:8]
    start_from(nmt, family, lines=lines)
    changes = f"train.trim_vocabulary={to} train.add_characters=false"
    nmt(f"train --run a --init-from ours {changes} {SHORT}")
    folders = nmt.root / "ours", nmt.run("a") / "start"
    old, new = (ModelFolder(each).vocabulary.target for each in folders)
    assert new.size < old.size and new.language_ids.keys() == old.language_ids.keys()
    trained_on = (nmt.root / "data/mine/train.de").read_text("utf-8").splitlines()
    for line in trained_on + (lines if to == "alphabet" else []):
        assert new.cut(line) == old.cut(line)
    tables = [load_file(each / "model.safetensors")["embeddings.shared"] for each in folders]
    places = list(map(old.pieces(range(old.size)).index, new.pieces(range(new.size))))
    assert torch.equal(tables[1], tables[0][places])
    for name in ("pad_id", "unk_id", "start_id", "eos_id"):
        assert places[getattr(new, name)] == getattr(old, name)


def test_a_vocabulary_that_nmt_learned_can_be_trimmed_and_grown_too(trained):
    write_lines(trained.root / "few.en", demo_lines("test.en")[:30])
    write_lines(trained.root / "few.de", POLISH)
    trained("prepare few -s en -t de --train few")
    changes = "train.trim_vocabulary=text train.add_subwords=4"
    errors = trained(f"train --run a --init-from runs/mine/best {changes} {SHORT}").stderr
    assert "cannot spell" not in errors  # It has bytes for that.
    old, new = (ModelFolder(trained.run(run) / "last").vocabulary.target for run in ("mine", "a"))
    assert new.size < old.size
    for line in [*POLISH, "犬 ▁"]:
        assert new.decode(new.encode([line])[0]) == line


def test_a_vocabulary_that_nmt_learned_gets_the_no_break_space_of_its_new_text(trained):
    french = [f"{line[:-1]}\xa0!" for line in demo_lines("test.en")[:30]]
    write_lines(trained.root / "few.en", french)
    write_lines(trained.root / "few.de", demo_lines("test.de")[:30])
    trained("prepare few -s en -t de --train few")
    trained(f"train --run a --init-from runs/mine/best {SHORT}")
    old, new = (ModelFolder(trained.run(run) / "last").vocabulary.source for run in ("mine", "a"))
    assert old.in_own_form("The\xa0dog\xa0!") == "The dog !"
    assert new.in_own_form("The\xa0dog\xa0!") == "The dog\xa0!"
    assert new.cut("dog\xa0!")[-2] == "\xa0" and new.size == old.size + 1


def test_a_new_run_takes_a_models_vocabulary_without_its_weights(nmt):
    start_from(nmt, "nllb", "gsw")
    command = f"train --vocabulary-from ours {MICRO} {SHORT} --run"
    assert "subwords are those of" in nmt.fails(f"{command} a subwords.vocab_size=500")
    assert "not both" in nmt.fails(f"{command} a --init-from ours")
    nmt(f"{command} a")
    old, new = (
        ModelFolder(each).vocabulary.target for each in (nmt.root / "ours", nmt.run("a") / "last")
    )
    assert new.pieces(range(old.size)) == old.pieces(range(old.size)) and new.size > old.size
    assert Translator.load(nmt.run("a") / "last").directions == [("en", "gsw")]
    nmt("prepare both --join mine --both-ways")
    nmt(f"{command} b")
    assert nmt("generate --run b --input - -t gsw", "A dog.").stdout
    for format in ("ctranslate2", "transformers"):
        assert "6 of 6" in nmt(f"export --run b --format {format} --output {format}").stderr
