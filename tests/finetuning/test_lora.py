import copy
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from nmt.config.sections.train import TrainConfig
from nmt.model.lora import ALPHA, AdaptedTransformer, merge
from nmt.training.batches import Batch
from nmt.training.criteria import ModelWithLoss
from tests.helpers import pack, random_model, random_sentences, write_lines

LORA = "train --init-from runs/mine/best --lora 2 train.validate_every=2 train.save_every=2"
NEW_ROWS = 6


def adapted_and_merged(**architecture):
    plain = random_model(**architecture)
    adapted = AdaptedTransformer(plain.config)
    adapted.load_state_dict(plain.state_dict())
    adapted.add_adapters(3, [NEW_ROWS, NEW_ROWS], seed=0)
    weights = copy.deepcopy(plain.state_dict())
    with torch.no_grad():
        for tensor in adapted.adapter().values():
            tensor += 0.02 * torch.randn_like(tensor)
    merge(weights, [adapted.adapter()])
    plain.load_state_dict(weights)
    return adapted.eval(), plain


@pytest.mark.parametrize("criterion", ["cross_entropy", "rdrop"])
@pytest.mark.parametrize("tying", ["all", "inputs", "none"])
def test_loss_and_gradients_follow_from_the_merged_models_by_the_chain_rule(tying, criterion):
    adapted, merged = adapted_and_merged(tie_embeddings=tying, output_bias=True)
    batch = Batch(*pack(random_sentences([9, 14, 5])), *pack(random_sentences([12, 6, 8], seed=1)))
    losses = []
    for model in (adapted, merged):
        with_loss = ModelWithLoss(model, TrainConfig(criterion=criterion), torch.float32)
        losses.append(with_loss(batch, torch.tensor(0.1), 1)[0])
        losses[-1].backward()
    assert_close(*losses)
    whole = {name: parameter.grad for name, parameter in merged.named_parameters()}
    for name, parameter in adapted.named_parameters():
        module, _, own = name.rpartition(".")
        if module == "new_rows":
            expected = whole[f"embeddings.{own}"][-NEW_ROWS:]
        elif own == "up":
            expected = ALPHA / 3 * whole[f"{module}.weight"] @ adapted.get_submodule(module).down.T
        elif own == "down":
            expected = ALPHA / 3 * adapted.get_submodule(module).up.T @ whole[f"{module}.weight"]
        else:
            expected = None
        assert_close(parameter.grad, expected, atol=1e-4, rtol=1e-3)


def weights_in(folder):
    return load_file(folder / "model.safetensors")


def test_checkpoints_hold_the_adapters_and_best_and_last_are_whole_models(trained):
    lines = (trained.root / "raw/train.de").read_text("utf-8").splitlines()
    write_lines(trained.root / "raw/train.de", [f"{line} Dogo" for line in lines])
    trained("prepare more -s en -t de --train raw/train --valid raw/valid")
    trained(f"{LORA} --run a train.max_steps=4 train.add_subwords=2")
    run, checkpoint = trained.run("a"), trained.run("a") / "checkpoints/step-0000004"
    files = {"adapter.safetensors", "trainer.safetensors", "checkpoint.json"}
    assert {path.name for path in checkpoint.iterdir()} == files
    assert load_file(checkpoint / "adapter.safetensors")["new_rows.shared"].shape == (2, 48)
    assert "only LoRA adapters" in trained.fails(f"generate --model {checkpoint} --input -", "Hi")

    start, last = weights_in(run / "start"), weights_in(run / "last")
    assert start.keys() == last.keys()
    for name, change in ((name, last[name] - start[name]) for name in start):
        if name == "embeddings.shared":
            assert not change[:-2].any() and change[-2:].all()
        else:
            rank = (
                torch.linalg.matrix_rank(change, atol=1e-6) if change.dim() == 2 else change.any()
            )
            assert rank == (2 if change.dim() == 2 else 0)
    shutil.copytree(run / "last", trained.root / "alone")
    trained("generate --model alone --split valid --beam 1 --output valid.de")
    score = trained("score --hyp valid.de --ref raw/valid.de --metric bleu").stdout
    assert f"{trained.log('a')[-1]['valid_bleu']:.2f}" in score


def test_it_goes_on_without_the_model_that_it_started_from_and_can_be_averaged(trained):
    settings = "optim.schedule=inverse_sqrt optim.warmup_steps=1 train.max_steps"
    trained(f"{LORA} --run whole {settings}=4")
    trained(f"{LORA} --run parts {settings}=2")
    earlier = weights_in(trained.run("parts") / "last")
    shutil.rmtree(trained.run("mine"))
    trained("train --run parts train.max_steps=4")
    assert trained.weights("parts") == trained.weights("whole")
    trained("average --run parts --last 2")
    later = weights_in(trained.run("parts") / "last")
    mean = {name: (earlier[name] + later[name]) / 2 for name in later}
    assert_close(weights_in(trained.run("parts") / "average"), mean)


def test_what_cannot_go_with_it_is_refused(trained):
    assert "Name one with --init-from" in trained.fails("train --run a --lora 4")
    assert "ema_decay" in trained.fails(f"{LORA} --run a train.ema_decay=0.9")
