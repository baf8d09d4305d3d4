"""Compile the decoding kernels for a card that need not be there: `python -m ... 90 bf16`.

It takes real steps of several sizes, whose launches compile and then do nothing. Each kernel that
Triton compiles is printed, so a size that needs a kernel of its own shows.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from nmt.runtime.precision import DTYPES
from nmt.search import cuda_graphs
from nmt.search.decoder import Decoder
from nmt.search.trial_step import TrialStep
from nmt.search.triton_step import TritonStep, fused_top_k
from tests.search.gpu_routes import SHAPES, model_for_a_gpu


@torch.inference_mode()
def compiled_kernels(capability, dtype):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    kernels, run = {}, triton.JITFunction.run

    def compile_only(*arguments, **options):
        kernel = run(*arguments, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    cuda_graphs.Recorder = lambda _: SimpleNamespace(start_anew=lambda: None)
    base = {"d_model": 512, "heads": 8, "vocab_size": 37_001, "decoder_layers": 1}
    for name in ("paper", "t5"):
        tokens = {"renormalise": name == "t5"}
        model = model_for_a_gpu(dtype=dtype, tokens=tokens, **SHAPES[name] | base)
        decoder = Decoder.plain([model], lambda model, _: TritonStep(model))
        decoder.fused_top_k = fused_top_k
        for rows, k, width in [(1, 5, 28), (3, 1, 40), (17, 16, 9)]:
            step = TrialStep(decoder.with_graphs(most_entries=0).new_state(), rows)
            step.k, step.inputs[2] = k, step.inputs[2].repeat(2, axis=1)[:, :width]
            step.best()
    return kernels.values()


if __name__ == "__main__":
    for each in compiled_kernels(int(sys.argv[1]), DTYPES[sys.argv[2]]):
        print(each.name, len(each.asm["cubin"]), each.metadata.shared)
