"""On a GPU, LoRA keeps its frozen matrices in half precision. Most tests force that on a CPU."""

import contextlib
import weakref
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmt.config.sections.model import Architecture
from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.search import SearchConfig
from nmt.config.sections.train import TrainConfig
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.folder import ModelFolder
from nmt.model.layers import Residual
from nmt.model.lora import AdaptedTransformer
from nmt.model.transformer import Transformer
from nmt.model.weights import read_weights
from nmt.progress import Silent
from nmt.search.decoder import Decoder
from nmt.storage.tensors import read_notes, write_tensors
from nmt.training import criteria, initial_model, length_penalty
from nmt.training.batches import Batch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.execution.plan import compiled_whole, recomputed
from nmt.training.optimizers import make_optimizers, typical_sizes
from tests.helpers import EOS, PAD, START, UNK, pack, random_model, random_sentences, write_lines
from tests.training.updates import an_update

LORA = (
    "train --init-from runs/mine/best --lora 2 train.validate_every=2 train.save_every=2 "
    "train.log_every=1 optim.schedule=inverse_sqrt optim.warmup_steps=1"
)
T5 = {
    **{"positions": "relative", "norm": "rms_norm", "pre_norm": True, "scale_embeddings": False},
    **{"feed_forward": "gated", "activation": "gelu_tanh", "tie_embeddings": "inputs"},
    **{"attention_bias": False, "feed_forward_bias": False},
}
NEW_ROWS = 6


def halve_on_a_cpu(monkeypatch):
    monkeypatch.setattr(initial_model, "halves_weights", lambda job, _: True)


def adapted(plain, dtype):
    model = AdaptedTransformer(plain.config)
    weights = {
        name: weight.to(dtype if weight.dim() == 2 and "positions" not in name else None, copy=True)
        for name, weight in plain.state_dict().items()
    }
    model.load_state_dict(weights, assign=True)
    model.add_adapters(3, [NEW_ROWS, NEW_ROWS], seed=0)
    random = torch.Generator().manual_seed(0)
    for name, tensor in model.adapter().items():  # The new rows move far, as training moves them.
        tensor += (0.3 if "rows" in name else 0.02) * torch.randn(tensor.shape, generator=random)
    return model.eval()


@pytest.mark.parametrize(
    ("dtype", "tolerance", "criterion", "architecture"),
    [
        (torch.bfloat16, 0.1, "cross_entropy", T5),
        (torch.float16, 0.02, "cross_entropy", {"output_bias": True, "positions": "learned"}),
        (torch.float16, 0.02, "rdrop", T5),
    ],
)
def test_gradients_and_search_agree_with_float32(dtype, tolerance, criterion, architecture):
    batch = Batch(*pack(random_sentences([9, 14, 5])), *pack(random_sentences([12, 6, 8], seed=1)))
    plain, results, streams = random_model(**architecture), [], set()
    for own in (torch.float32, dtype):
        model = adapted(plain, own)
        for module in model.modules():
            if isinstance(module, Residual):
                module.norm.register_forward_hook(lambda _, args, __: streams.add(args[0].dtype))
        with_loss = ModelWithLoss(model, TrainConfig(criterion=criterion), own)
        with_loss(batch, torch.tensor(1.0), 1)[0].backward()
        trained = [each for each in model.parameters() if each.requires_grad]
        assert {each.grad.dtype for each in trained} == {torch.float32}
        with torch.autocast("cpu", dtype, enabled=own == dtype):
            decoder = Decoder.fastest([model], Silent())
            stepwise, _ = decoder.stepwise_and_whole()
        results.append([torch.cat([each.grad.flatten() for each in trained]), stepwise])
    assert streams == {torch.float32} and model.output_weight.dtype == dtype
    for exact, found in zip(*results, strict=True):
        assert (found - exact).norm() / exact.norm() < tolerance


def test_the_size_of_a_large_table_does_not_overflow():
    model = adapted(random_model(vocab_size=1000), torch.float16)
    model.output_weight.fill_(1024)
    assert typical_sizes(model)["new_rows.shared"] == 1024


def test_a_criterion_may_make_two_passes_before_the_backward_one():
    model = adapted(random_model(), torch.bfloat16)
    batch = Batch(*pack(random_sentences([9, 5])), *pack(random_sentences([6, 8], seed=1)))
    with torch.autocast("cpu"):
        first, second = (model.logits(batch.through(model)) for _ in range(2))
    (first * second).sum().backward()
    assert model.new_rows["shared"].grad.all()


@pytest.mark.slow
def test_a_compiled_pass_sees_the_new_rows_change():
    model = adapted(random_model(encoder_layers=1, decoder_layers=1), torch.bfloat16)
    batch = Batch(*pack(random_sentences([9, 5])), *pack(random_sentences([6, 8], seed=1)))
    plain = ModelWithLoss(model, TrainConfig(), torch.bfloat16)
    compiled, losses = compiled_whole(plain, "aot_eager"), []
    for _ in range(2):
        model.new_rows["shared"].data.mul_(2)
        found, expected = (each(batch, torch.tensor(1.0), 1, None)[0] for each in (compiled, plain))
        assert_close(found, expected, atol=0, rtol=0.01)
        losses.append(expected.item())
    assert losses[1] > 1.1 * losses[0]


@pytest.fixture
def with_new_words(trained):
    lines = (trained.root / "raw/train.de").read_text("utf-8").splitlines()
    write_lines(trained.root / "raw/train.de", [f"{line} Dogo" for line in lines])
    trained("prepare more -s en -t de --train raw/train --valid raw/valid")
    return trained


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_run_follows_the_float32_one_and_merges_into_the_exact_start(
    with_new_words, monkeypatch, device
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    cli, command = with_new_words, f"{LORA} --devices 1 train.add_subwords=2 model.dropout=0"
    cli(f"{command} --run exact train.max_steps=4 train.precision=float32")
    models, load = [], initial_model.load_with_adapters

    def watched(job, device):
        models.append(model := load(job, device))
        stored = read_weights(ModelFolder(job.start))["embeddings.shared"]
        assert torch.equal(model.new_rows["shared"].cpu(), stored[-2:])
        return model

    monkeypatch.setattr(initial_model, "load_with_adapters", watched)
    monkeypatch.setattr(length_penalty, "FEWEST_LINES_FOR_BLEU", 1)
    monkeypatch.setattr(length_penalty, "MOST_STEPS", 1)
    if device == "cpu":
        halve_on_a_cpu(monkeypatch)
        command += " train.precision=bf16"
    cli(f"{command} --run half train.max_steps=2")
    errors = cli(f"{command} --run half train.max_steps=4 train.pick_lenpen=true").stderr
    assert "Picked search.lenpen" in errors
    for name, weight in models[-1].named_parameters():
        is_frozen_matrix = weight.dim() == 2 and not weight.requires_grad
        assert weight.element_size() == (2 if is_frozen_matrix else 4), name
    for key in ("loss", "valid_loss"):
        exact, half = ([e[key] for e in cli.log(run) if e.get(key)] for run in ("exact", "half"))
        assert len(exact) > 2 and half == pytest.approx(exact, abs=0.03)

    exact, half = (
        load_file(cli.run(run) / "checkpoints/step-0000004/adapter.safetensors")
        for run in ("exact", "half")
    )
    assert {name: t.dtype for name, t in half.items()} == dict.fromkeys(exact, torch.float32)
    start, last = (read_weights(ModelFolder(cli.run("half") / each)) for each in ("start", "last"))
    assert torch.equal(last["embeddings.shared"][:-2], start["embeddings.shared"][:-2])
    assert torch.equal(last["embeddings.shared"][-2:], half["new_rows.shared"])
    name = "decoder.layers.0.feed_forward.inner"
    change = 16 * half[f"{name}.up"] @ half[f"{name}.down"]
    assert change.any()
    assert_close(last[f"{name}.weight"], start[f"{name}.weight"] + change, atol=1e-6, rtol=0)


@pytest.mark.parametrize("factor", [1, 1e4])
def test_a_model_that_would_overflow_is_not_trained_in_fp16(trained, monkeypatch, factor):
    path = trained.run("mine") / "best/model.safetensors"
    weights = {
        name: weight.clone() for name, weight in read_weights(ModelFolder(path.parent)).items()
    }
    weights["decoder.layers.0.feed_forward.output.weight"] *= factor
    weights["decoder.layers.0.feed_forward.inner.weight"] *= 10
    write_tensors(path, weights, {"vocabulary": read_notes(path)["vocabulary"]})
    halve_on_a_cpu(monkeypatch)
    on_an_old_card = lambda wanted, *_: "fp16" if wanted == "auto" else wanted  # noqa: E731
    for module in ("initial_model", "update"):
        monkeypatch.setattr(f"nmt.training.{module}.pick_precision", on_an_old_card)
    command = f"{LORA} train.max_steps=1 search.max_len_a=0 search.max_len_b=2"
    errors = trained(f"{command} --run a train.precision=auto").stderr
    assert ("too large for fp16" in errors) == (factor > 1)
    assert trained.record("a")["starts"][0]["precision"] == ("float32" if factor > 1 else "fp16")
    if factor > 1:
        assert "too large for fp16" in trained.fails(f"{command} --run b train.precision=fp16")


class Memory(TorchDispatchMode):
    """This mode counts the bytes of the meta tensors that are alive, as a GPU's allocator would."""

    def __init__(self):
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0

    def forget(self, key):
        self.now -= self.sizes.pop(key)

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            is_counted = isinstance(tensor, torch.Tensor) and tensor.is_meta
            if is_counted and id(storage := tensor.untyped_storage()) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self.forget, id(storage))
        self.peak = max(self.peak, self.now)
        return result


@pytest.mark.slow
def test_madlad_7b_fits_a_card_of_24_gigabytes(monkeypatch):
    shape = {"encoder_layers": 48, "decoder_layers": 48, "d_model": 2048, "d_ff": 8192, "heads": 16}
    size, meta = 256_000 + NEW_ROWS, torch.device("meta")
    tokens = TokenConfig(size, size, PAD, UNK, EOS, START)
    config = ModelConfig(Architecture(**T5 | shape), tokens, SearchConfig())
    with meta:
        shapes = {name: each.shape for name, each in Transformer(config).state_dict().items()}
    assert 8.29e9 < sum(each.numel() for each in shapes.values()) < 8.31e9
    train = TrainConfig(lora_rank=16, precision="bf16")
    job = SimpleNamespace(
        config=SimpleNamespace(train=train, seed=1),
        model_config=config,
        start=None,
        new_rows=[NEW_ROWS, NEW_ROWS],
    )

    def read(_, name):
        return torch.empty(shapes[name], device=meta)

    def read_all(path, place):
        weights = {name: place(read(path, name)) for name in shapes}
        assert 16.6e9 < memory.peak < 17.5e9
        return weights

    def as_under_autocast(x, weight, bias=None, linear=F.linear):  # Meta tensors have none.
        return linear(x.bfloat16(), weight.bfloat16(), bias)

    halve_on_a_cpu(monkeypatch)
    monkeypatch.setattr(initial_model, "ModelFolder", lambda path: SimpleNamespace(path=path))
    monkeypatch.setattr(initial_model, "read_weight", read)
    monkeypatch.setattr("nmt.model.weights.read_weights", read_all)
    monkeypatch.setattr(criteria, "mixed_precision", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(F, "linear", as_under_autocast)
    with Memory() as memory:
        model = initial_model.load_with_adapters(job, meta).train()
        memory.peak = 0  # It includes the empty model, which is on the meta device on a GPU too.
        _optimizers = make_optimizers(model, OptimConfig())
        with_loss = ModelWithLoss(model, train, torch.bfloat16)
        for parameter in model.parameters():  # An earlier micro-batch would leave gradients.
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        at_rest = memory.now
        batch = an_update().blank(8, 128, meta).along(Route(run_layer=recomputed()))
        with_loss(batch, torch.ones((), device=meta), 1)[0].backward()
    assert 17.5e9 < at_rest < 18e9
    # This leaves 2 GB for CUDA itself and for the gaps between tensors.
    assert at_rest + 1e9 < memory.peak < 22e9
