"""Each of a published model's settings for `generate` takes effect, or is named."""

import json

import pytest
import torch
import transformers

from nmt import Translator
from nmt.model.folder import ModelFolder
from tests.interop.published import make_published, write_json
from tests.interop.stand_ins import make_marian


def edit(folder, name, **changes):
    write_json(folder, **{name: json.loads((folder / f"{name}.json").read_text()) | changes})


@pytest.mark.parametrize("file", ["generation_config", "config"])
def test_max_new_tokens_takes_precedence_over_max_length(nmt, file):
    make_published(nmt.root / "hub", "t5")
    edit(nmt.root / "hub", file, max_length=20, max_new_tokens=200)
    assert "does not follow" not in nmt("import hub --output ours").stderr
    assert ModelFolder(nmt.root / "ours").config.search.max_len_b == 200


def test_the_limit_and_the_start_give_transformers_output(nmt):
    theirs = make_published(hub := nmt.root / "hub", "t5")
    settings = {"max_new_tokens": 25, "decoder_start_token_id": 7, "no_repeat_ngram_size": 2}
    edit(hub, "generation_config", max_length=10, **settings)
    nmt("import hub -s en -t de --output ours")
    ours = Translator.load(nmt.root / "ours")
    (ids,) = transformers.T5ForConditionalGeneration.from_pretrained(hub).generate(
        torch.tensor([theirs.encode("The dog.")]), suppress_tokens=ours.vocabulary[1].banned_ids
    )
    ((best,),) = ours.alternatives(["The dog."])
    assert len(ids) == 26
    assert best.tokens[:-1] == theirs.tokenizer.convert_ids_to_tokens(ids[1:].tolist())


def test_every_setting_of_transformers_is_followed_named_or_of_no_consequence(nmt):
    make_marian(hub := nmt.root / "hub")
    followed = {"num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size"}
    followed |= {"max_length", "max_new_tokens", "renormalize_logits", "decoder_start_token_id"}
    keys = {*vars(transformers.GenerationConfig()), "unheard_of"} - followed
    write_json(hub, generation_config=dict.fromkeys(keys, 7))
    errors = nmt("import hub --output ours").stderr
    of_speed_or_form = ("cache", "compile", "output_", "return_dict", "assistant", "lookbehind")
    unnamed = {key for key in keys if f"sets {key}=7" not in errors}
    assert {key for key in unnamed if not any(part in key for part in of_speed_or_form)} == {
        "_from_model_config",
        "transformers_version",
        "bos_token_id",
        "low_memory",
        "remove_invalid_values",
    }


def test_settings_that_change_nothing_are_not_named(nmt):
    _, tokenizer = make_marian(hub := nmt.root / "hub")
    usual = transformers.GenerationConfig._get_default_generation_params()
    edit(hub, "generation_config", **usual | {"bad_words_ids": [[tokenizer.pad_token_id]]})
    assert "does not follow" not in nmt("import hub --output ours").stderr
    edit(hub, "config", min_new_tokens=9)
    edit(hub, "generation_config", bad_words_ids=[[5, 6]])
    errors = nmt("import hub --output other").stderr
    assert "min_new_tokens=9" in errors and "bad_words_ids=[[5, 6]]" in errors
    edit(hub, "generation_config", max_length="long")
    assert "max_length" in nmt.fails("import hub --output third")


def test_a_prefix_of_its_own_becomes_the_prompt(nmt):
    make_published(hub := nmt.root / "hub", "t5")
    tasks = {"translation_en_to_de": {"prefix": "en2de: "}}
    edit(hub, "config", task_specific_params=tasks)
    assert "prefix" not in nmt("import hub --output ours").stderr
    assert ModelFolder(nmt.root / "ours").config.tokens.prompt == "en2de:"
    tasks["translation_en_to_fr"] = {"prefix": "translate English to French: "}
    edit(hub, "config", task_specific_params=tasks)
    errors = nmt("import hub --output other").stderr
    assert "'en2de:' for en-de" in errors and "French:" not in errors


def test_settings_reach_an_export_and_changes_to_it_come_back(nmt):
    make_marian(hub := nmt.root / "hub")
    edit(hub, "generation_config", no_repeat_ngram_size=1, max_new_tokens=30)
    nmt("import hub --output ours")
    for format in ("ctranslate2", "transformers"):
        assert "6 of 6" in nmt(f"export --model ours --format {format} -o {format}").stderr
    edit(nmt.root / "transformers", "generation_config", num_beams=7, repetition_penalty=2)
    assert "repetition_penalty=2" in nmt("import transformers --output back").stderr
    search = ModelFolder(nmt.root / "back").config.search
    assert (search.beam, search.no_repeat_ngram, search.max_len_b) == (7, 1, 30)
