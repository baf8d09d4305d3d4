import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nmt.config.sections.train import TrainConfig
from nmt.data.pairs import Pairs
from nmt.data.token_files import Sentences
from nmt.training.batches import GlobalBatch
from nmt.training.criteria import FUSED, ModelWithLoss
from nmt.training.execution import runners
from nmt.training.execution.bucket_padding import rounded_up
from tests.helpers import EOS, random_model
from tests.training.updates import CPU, an_update, an_updater


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 90)), min_size=1, max_size=12))
def test_filler_rounds_both_sides_up_and_widens_no_row(lengths):
    sides = [[[7] * length for length in side] for side in zip(*lengths, strict=True)]
    pairs = Pairs.of(*(Sentences.from_lists(side, EOS) for side in sides))
    part = GlobalBatch(pairs, np.arange(len(lengths)))
    plain, (filled, is_real) = part.on(CPU.device), rounded_up(part)

    widths = [1 + max(side) for side in zip(*lengths, strict=True)]
    assert (len(filled.source_layout.mask) - len(lengths)) * max(widths) <= 256
    if is_real is None:
        assert max(widths) > 1.5 * min(widths) and torch.equal(filled.target, plain.target)
        return
    assert len(filled.source_layout.mask) == len(filled.target_layout.mask)
    assert torch.equal(filled.target[is_real], plain.target)
    for (ids, layout), (real_ids, real_layout) in (
        (filled[:2], plain[:2]),
        (filled[2:4], plain[2:4]),
    ):
        assert len(ids) % 64 == 0 and len(ids) < len(real_ids) + 128
        assert torch.equal(ids[: len(real_ids)], real_ids)
        assert layout.mask.sum() == len(ids) and layout.mask.any(3).all()
        assert layout.mask.size(3) <= max(2, real_layout.mask.size(3))


@pytest.mark.parametrize("criterion", FUSED)
def test_filler_changes_neither_the_loss_nor_the_gradient(criterion):
    model = random_model(output_bias=True).eval()
    model_with_loss = ModelWithLoss(model, TrainConfig(criterion=criterion), torch.float32)

    def results(batch, is_real):
        loss, sums, _ = model_with_loss(batch, torch.tensor(0.01), 1, is_real)
        return sums, torch.autograd.grad(loss, list(model.parameters()))

    plain = results(an_update().on(CPU.device), None)
    filled, is_real = rounded_up(an_update())
    assert not is_real.all()
    assert_close(results(filled, is_real), plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("precision", "is_filled"), [("bf16", True), ("float32", False)])
def test_only_half_precision_gets_filler(monkeypatch, precision, is_filled):
    filled = []
    monkeypatch.setattr(runners, "rounded_up", lambda *a: filled.append(a) or rounded_up(*a))
    an_updater({"train.precision": precision}).update(an_update(), 1, 1.0)
    assert bool(filled) == is_filled
