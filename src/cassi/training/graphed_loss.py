"""A training step's loss and gradients as one CUDA graph."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor

from cassi.data.records import Sample
from cassi.networks.cuda_graphs import capture_graph


def capture_loss_graph(
    compute_loss: Callable[[], Tensor], parameters: Sequence[Tensor]
) -> Callable[[], Tensor]:
    """Capture a loss and its gradients. The returned function's loss supports `backward`."""

    def compute_gradients() -> tuple[Tensor, list[Tensor]]:
        loss = compute_loss()
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        # Foreach kernels need each gradient in its parameter's memory format.
        pairs = zip(parameters, gradients, strict=True)
        return loss.detach(), [torch.empty_like(each).copy_(gradient) for each, gradient in pairs]

    replay = capture_graph(compute_gradients)
    return lambda: _PrecomputedLoss.apply(replay(), *parameters)


class GraphedLoss:
    """`compute_loss(batch, **inputs)` as one CUDA graph for each batch shape."""

    def __init__(self, compute_loss: Callable[..., Tensor], parameters: list[Tensor]) -> None:
        self.compute_loss, self.parameters = compute_loss, parameters
        self.graphs: dict[object, tuple[list[Tensor], Callable[[], Tensor]]] = {}

    def __call__(self, batch: Sample, **inputs: Tensor) -> Tensor:
        tensors = [*_list_tensors(batch), *inputs.values()]
        key = batch.system.offsets, *(tensor.shape for tensor in tensors)
        if key not in self.graphs:

            def compute_static_loss() -> Tensor:
                # A new System, so that its cached tensors are computed inside the graph.
                return self.compute_loss(replace(batch, system=replace(batch.system)), **inputs)

            self.graphs[key] = tensors, capture_loss_graph(compute_static_loss, self.parameters)
        static_tensors, replay = self.graphs[key]
        for static, tensor in zip(static_tensors, tensors, strict=True):
            static.copy_(tensor)
        return replay()


def _list_tensors(batch: Sample) -> list[Tensor]:
    values = (getattr(each, field.name) for each in (batch, batch.system) for field in fields(each))
    return [value for value in values if isinstance(value, Tensor)]


class _PrecomputedLoss(torch.autograd.Function):
    """Passes gradients through autograd, so that clipping and accumulation work as usual."""

    @staticmethod
    def forward(context: Any, result: tuple[Tensor, list[Tensor]], *parameters: Tensor) -> Tensor:
        loss, context.gradients = result
        return loss.clone()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(context.gradients, scale)
