"""CUDA graphs, which replay thousands of small kernels with one launch."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")
# Compilation and cuDNN's benchmarks must be over before the capture.
WARM_UP_CALLS = 2


def capture_graph(function: Callable[[], Result]) -> Callable[[], Result]:
    """Return a function that replays `function`'s kernels. Each call overwrites the last result."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            function()
    # Other threads may use the GPU meanwhile, as when they save a result.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = function()

    def replay() -> Result:
        graph.replay()
        return result

    return replay


class RepeatedCallGraph:
    """Replays a function as a CUDA graph from the second consecutive call with equal shapes.

    Only the latest graph is kept, since each one holds the memory of its activations.
    """

    def __init__(self) -> None:
        self.signature: Hashable = None
        self.static_inputs: dict[str, Tensor] = {}
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, function: Callable[..., Tensor], key: Hashable, **inputs: Tensor) -> Tensor:
        """Return `function(**inputs)`. `key` identifies everything else that it depends on."""
        signature = key, *((name, each.shape, each.dtype) for name, each in inputs.items())
        if signature != self.signature:
            self.signature, self.static_inputs, self.replay = signature, {}, None
            return function(**inputs)
        if self.replay is None:
            # A tensor from inference mode could not be overwritten outside it.
            with torch.inference_mode(False):
                self.static_inputs = {name: each.detach().clone() for name, each in inputs.items()}
            self.replay = capture_graph(lambda: function(**self.static_inputs))
        for name, each in inputs.items():
            self.static_inputs[name].copy_(each)
        return self.replay().clone()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A graph can't be copied or pickled, so a copy starts without one."""
        return type(self), ()
