"""Prepare models for search: choose the code that runs their step, and check its results."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from nmt.errors import first_line
from nmt.kernels.cpu.program import run_program
from nmt.model.layout import pack_sentences
from nmt.model.packing import PackedLinear
from nmt.model.quantisation import AlignedOutput
from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.registry import plugins_in
from nmt.runtime.backend_flags import without_cudnn_attention
from nmt.runtime.devices import free_memory
from nmt.search.autotuning import Trial, WrongResultError, race
from nmt.search.beams import COLUMNS
from nmt.search.compilation import compile_step
from nmt.search.cpu_loop import take_steps
from nmt.search.cpu_model import CpuModel, NoKernelError
from nmt.search.cpu_state import CpuState
from nmt.search.cuda_graphs import CudaGraphs
from nmt.search.decoder_state import DecoderState, FusedTopK, TorchState, mean_probability
from nmt.search.step import PlainStep, Shapes, Step

# Rounding explains an error in the log-probabilities of up to this share of their spread.
# In int8, the least difference may move a value to the next level. T5 reaches 0.14 that way.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.15, torch.int8: 0.4}

MakeStep = Callable[[Transformer, Shapes], Step]


@dataclass(eq=False, repr=False)
class Decoder:
    """A decoder runs one model or an ensemble. Several threads may search with it at once."""

    models: Sequence[Transformer]
    shapes: Sequence[Shapes] = ()
    steps: Sequence[Step] = ()
    kernels: Sequence[CpuModel] = ()  # On a CPU, these take the place of `shapes` and `steps`.
    make_graphs: Callable[[], CudaGraphs] | None = None
    fused_top_k: FusedTopK | None = None
    trials: Sequence[Trial] = ()  # On a GPU, these show each route's timings and the winner.
    _idle: list[DecoderState] = field(default_factory=list, init=False)

    @property
    def runs_side_by_side(self) -> bool:
        """Return whether two searches are faster with a thread each."""
        return self.models[0].device.type == "cpu"

    @property
    def is_small(self) -> bool:
        """Return whether the CPU's kernels run a step that is too short for cores to share."""
        return bool(self.kernels) and not self.kernels[0].is_large

    @property
    def has_plugins(self) -> bool:
        return any(plugins_in(model.config.architecture) for model in self.models)

    @classmethod
    def plain(cls, models: Sequence[Transformer], make_step: MakeStep = PlainStep) -> "Decoder":
        """Return a decoder on PyTorch, whose steps by default call the models' own layers."""
        shapes = list(map(Shapes.of, models))
        return cls(models, shapes, list(map(make_step, models, shapes)))

    @classmethod
    @without_cudnn_attention()
    def fastest(
        cls, models: Sequence[Transformer], reporter: Reporter, compile: bool = False
    ) -> "Decoder":
        """Return the fastest decoder whose results agree with a pass over whole sentences."""
        # A model in training has no `AlignedOutput`. Its validation is too short to repay timing
        # the routes, and CUDA graphs would take memory from the training.
        is_for_a_gpu = models[0].device.type == "cuda" and all(
            isinstance(model.output_layer, AlignedOutput) for model in models
        )
        if compile and not (is_for_a_gpu and cls(models).has_plugins):
            reporter.note("Only a model with plug-ins on a GPU is compiled, so this one is not.")
        elif compile:
            try:
                reporter.note("Compiling the decoder.")
                return cls.plain(models, compile_step).with_graphs().checked()
            except Exception as error:  # A compiler has many ways to fail, and none is fatal.
                reporter.warn(f"Translating without `compile`: {first_line(error)}")
        if is_for_a_gpu:
            return race(cls.plain(models), reporter)
        try:
            kernels = list(map(CpuModel, models))
            if run_program.needs_compiling or (take_steps.needs_compiling and not models[1:]):
                reporter.note(
                    "Compiling the kernels for this processor. That takes about 15 seconds, once."
                )
            return cls(models, kernels=kernels).checked()
        except WrongResultError as error:
            reporter.warn(f"Translating with the plain decoder: {error}")
        except NoKernelError:
            pass
        return cls.plain(models)

    def with_graphs(self, most_entries: float = math.inf) -> "Decoder":
        return replace(self, make_graphs=functools.partial(CudaGraphs, self.models, most_entries))

    @functools.cached_property
    def memory_for_search(self) -> int:
        """Return half the GPU's free bytes, measured once so that no idle cache counts as used."""
        return free_memory(self.models[0].device) // 2

    @contextlib.contextmanager
    def state(self) -> Iterator[DecoderState]:
        """Lend a state to one search, then keep its caches and its CUDA graphs for the next."""
        try:
            state = self._idle.pop()
        except IndexError:
            state = self.new_state()
        yield state
        self._idle.append(state)  # An error skips this line, since memory may have run out.

    def new_state(self) -> DecoderState:
        if self.kernels:
            return CpuState(self.models, self.kernels)
        graphs = self.make_graphs() if self.make_graphs else None
        return TorchState(self.models, self.steps, self.shapes, graphs, self.fused_top_k)

    def checked(self) -> "Decoder":
        self.require_small(self.stepwise_error())
        return self

    def require_small(self, error: float) -> None:
        """Raise unless rounding explains this relative error in the log-probabilities."""
        model, dtypes = self.models[0], {each.source_weight.dtype for each in self.models}
        if any(isinstance(m, PackedLinear) and m.matrices.is_int8 for m in model.modules()):
            dtypes.add(torch.int8)
        if model.device.type == "cuda":  # TF32 may be on, and has as many bits as float16.
            dtypes.add(torch.float16)
        # NaN passes, since it means a damaged model, which search reports.
        if error > max(_TOLERANCES[each] for each in dtypes):
            raise WrongResultError(f"its results differ from the plain model's by {error:.2%}.")

    def stepwise_error(self) -> float:
        """Return how far the results of `stepwise_and_whole` differ, relative to their spread."""
        stepwise, whole = self.stepwise_and_whole()
        if not whole.isfinite().all():
            return math.nan
        return float(((stepwise - whole).std() / whole.std().clamp(min=1e-3)).nan_to_num(math.inf))

    @torch.inference_mode()
    def stepwise_and_whole(self, sentences: int = 3) -> tuple[Tensor, Tensor]:
        """Return log-probabilities of random pairs, from steps and from a pass over whole pairs.

        The two differ by rounding alone, unless a kernel is wrong, or a layer mixes tokens in a way
        that the KV cache does not see.
        """
        tokens, device = self.models[0].config.tokens, self.models[0].device
        random, lengths, steps = np.random.default_rng(0), np.resize([5, 2, 3], sentences), 4
        sources = [random.integers(tokens.source_vocab_size, size=n - 1).tolist() for n in lengths]
        targets = random.integers(tokens.target_vocab_size, size=(sentences, steps))
        source = pack_sentences(sources, tokens.eos_id, device)
        target = pack_sentences(targets[:, 1:].tolist(), tokens.eos_id, device)
        logits = (model.logits(model(*source, *target)) for model in self.models)
        whole = mean_probability([each.log_softmax(1, dtype=torch.float32) for each in logits])

        found = []
        with self.state() as state:
            encoded = state.encode(sources, in_use=[])
            entries = state.new_entries(targets.size, in_use=[]).reshape(targets.shape)
            for step in range(steps):
                so_far = entries[:, np.minimum(np.arange(COLUMNS), step)]
                inputs = [targets[:, step], np.full(sentences, step), so_far, lengths, encoded]
                found.append(state.step(list(map(np.ascontiguousarray, inputs))).clone())
        return torch.stack(found, dim=1).flatten(0, 1), whole
