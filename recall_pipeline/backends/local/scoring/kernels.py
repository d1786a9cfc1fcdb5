"""Faster implementations of a network's matrix products and activations, which keep its results."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_USE_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Apply a linear layer, through oneDNN where the processor has AVX-512.

    Unlike the default kernel, oneDNN uses AVX-512 on AMD processors too. With only AVX2 it is slower.
    """
    if _USE_ONEDNN and inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32 and inputs.numel():
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return torch.nn.functional.linear(inputs, weight, bias)


def float32_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Apply a linear layer without rounding its result to 16 bits, since bfloat16 steps by 0.06 near 15."""
    if inputs.is_cuda and inputs.dtype == weight.dtype != torch.float32 and _supports_float32_output(inputs.device):
        product = torch.mm(inputs, weight.T, out_dtype=torch.float32)
        return product if bias is None else product.add_(bias)
    return linear(inputs.float(), weight.float(), None if bias is None else bias.float())


def _supports_float32_output(device: torch.device) -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability(device)[0] >= 8


def to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an array to the device. On CUDA this doesn't wait for queued work, which would be unsafe on MPS."""
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def use_fast_kernels(network: Any) -> None:
    """Replace the `forward` of the network's linear layers on a CPU, and of its GELU activations anywhere."""
    on_cpu = network.device.type == "cpu"
    for module in network.modules():
        kind = type(module)
        if kind is torch.nn.Linear and on_cpu:
            module.forward = partial(linear, weight=module.weight, bias=module.bias)
        elif kind is Conv1D and on_cpu:
            weight = module.weight.data.T.contiguous()
            module.weight.data = weight.T
            module.forward = partial(linear, weight=weight, bias=module.bias)
        elif kind is NewGELUActivation:
            module.forward = partial(torch.nn.functional.gelu, approximate="tanh")


class _Upcast(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def upcast_on_use(network: Any) -> None:
    """Compute in float32 from weights that stay in 16 bits. The last layer is upcast by `float32_linear`."""
    last = network.get_output_embeddings()
    for module in [module for module in network.modules() if module is not last]:
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, _Upcast(), unsafe=True)
