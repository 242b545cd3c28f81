"""The PyTorch side of `layers`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from omfml_ase.nn.batch import Batch
from omfml_ase.nn.convolution import convolve, table_gradient
from omfml_ase.nn.layers import Backend
from qc_gen.base.errors import InputError


class _CompiledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *arguments: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(*arguments)
        return torch.from_numpy(convolve(*(own.detach().numpy() for own in arguments)))

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, table, *near = (own.detach().numpy() for own in context.saved_tensors)
        slopes = gradients[0].contiguous().numpy()
        by_x, by_table = convolve(slopes, table, *near), table_gradient(x, slopes, *near)
        return torch.from_numpy(by_x), torch.from_numpy(by_table), None, None


def gathered_convolution(
    x: torch.Tensor, table: torch.Tensor, pairs: torch.Tensor, shares: torch.Tensor
) -> torch.Tensor:
    """`convolve` in PyTorch's own operations, for devices that the compiled loops cannot reach."""
    first, second, knots = pairs.T
    filters = torch.lerp(table.index_select(0, knots), table.index_select(0, knots + 1), shares[:, None])
    out = torch.zeros_like(x).index_add(0, first, filters * x.index_select(0, second))
    return out.index_add(0, second, filters * x.index_select(0, first))


def backend_on(device: str) -> Backend:
    """The backend whose tensors are on that device, in single precision."""
    try:
        place = torch.device(device.lower())
        torch.zeros(1, device=place).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot train on the device {device!r} ({cause}). Give cpu, or a GPU as in cuda:0.") from None
    convolution = _CompiledConvolution.apply if place.type == "cpu" else gathered_convolution
    return Backend(torch, partial(_tensor, place), torch.nn.functional.softplus, convolution)


def _tensor(device: torch.device, value: Any) -> Any:
    if isinstance(value, list):
        return [_tensor(device, item) for item in value]
    if value is None:
        return None
    return torch.from_numpy(value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value).to(device)


def tensors_of(batch: Batch, backend: Backend) -> Batch:
    """The batch on the backend's device."""
    return replace(batch, **{name: backend.asarray(value) for name, value in vars(batch).items()})
