"""Quicker ways to compute x W^T + b on a CPU, each a module that stands for an `nn.Linear`.

Their kernels are private to PyTorch, so `quantisation.py` checks each before it is used. A row's
result never depends on the other rows, so a translation depends on its batch only by rounding.
"""

import itertools
import warnings
import weakref
from collections.abc import Callable

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]  # [rows, in] -> [rows, out]

# A compiled step cannot hold weights in a library's own layout. So it calls back, with a key.
_BY_KEY: weakref.WeakValueDictionary[int, "PackedLinear"] = weakref.WeakValueDictionary()
_KEYS = itertools.count()
torch.library.define("nmt::packed_kernel", "(Tensor x, Tensor key, int width) -> Tensor")
torch.library.impl("nmt::packed_kernel", "cpu", lambda x, key, _: _BY_KEY[int(key)].kernel(x))
torch.library.impl("nmt::packed_kernel", "Meta", lambda x, _, out: x.new_empty(x.shape[0], out))


class PackedLinear(nn.Module):
    """Its weights are rearranged once, into the layout that one library's kernel reads.

    It may also stand for the output layer, which is given its weights at each call.
    """

    kernel: Product
    key: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.register_buffer("key", torch.tensor([next(_KEYS)]))
        self.kernel = self.pack(weight)
        _BY_KEY[int(self.key)] = self

    def pack(self, weight: Tensor) -> Product:
        raise NotImplementedError

    def product(self) -> Product:
        """As a plain function, which is quicker to call than a module."""
        if not torch.compiler.is_compiling():
            return self.kernel
        return lambda x: torch.ops.nmt.packed_kernel(x, self.key, self.out_features)

    def forward(self, x: Tensor, *_weights: Tensor | None) -> Tensor:
        if x.dim() == 2:
            return self.product()(x)
        return self.product()(x.reshape(-1, self.in_features)).view(*x.shape[:-1], -1)


class OneDnnOutput(PackedLinear):
    """oneDNN's kernel on the matrix as it is, since the embeddings still need that."""

    def pack(self, weight: Tensor) -> Product:
        kernel, bias = torch.ops.mkldnn._linear_pointwise.default, self.bias
        return lambda x: kernel(x, weight, bias, "none", [], "")


class OneDnnLinear(OneDnnOutput):
    def pack(self, weight: Tensor) -> Product:
        return super().pack(torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64))


class Int8Linear(PackedLinear):
    """8-bit weights with a scale for each output, and 7-bit inputs, or AVX2's sums would saturate.

    Its kernel takes rows that lie within [-1, 1], and adds no bias.
    """

    def product(self) -> Product:
        kernel, bias = super().product(), self.bias

        def product(x: Tensor) -> Tensor:
            largest = x.abs().amax(1, keepdim=True).clamp_min_(1e-20)
            sums = kernel(x / largest)
            return sums.mul_(largest) if bias is None else torch.addcmul(bias, sums, largest)

        return product


def _scales_and_zeros(weight: Tensor) -> tuple[Tensor, Tensor]:
    largest = torch.maximum(weight.amax(1), -weight.amin(1))  # `abs` would copy the matrix.
    scales = largest.clamp_min_(1e-8) / 127
    return scales, torch.zeros(len(weight), dtype=torch.long)


class FbgemmInt8Linear(Int8Linear):
    """The fastest route, through tensor types that PyTorch means to remove."""

    def pack(self, weight: Tensor) -> Product:
        scales, zeros = _scales_and_zeros(weight)
        with warnings.catch_warnings(action="ignore"):
            rounded = torch.quantize_per_channel(weight.contiguous(), scales, zeros, 0, torch.qint8)
        packed = torch.ops.quantized.linear_prepack(rounded, None)
        kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        return lambda x: kernel(x, 1 / 63, 64, packed)


class OneDnnInt8Linear(Int8Linear):
    """The route on plain tensors, for when the other is gone."""

    def pack(self, weight: Tensor) -> Product:
        scales, zeros = _scales_and_zeros(weight)
        rounded = (weight / scales[:, None]).round().to(torch.int8).contiguous()
        packed = torch.ops.onednn.qlinear_prepack(rounded, None)

        def kernel(x: Tensor) -> Tensor:
            shifted = (63 * x).add_(64.5).to(torch.uint8)
            plain_output = 1.0, 0, torch.float32, "none", list[float](), ""
            return torch.ops.onednn.qlinear_pointwise(
                shifted, 1 / 63, 64, packed, scales, zeros, None, *plain_output
            )

        return kernel
