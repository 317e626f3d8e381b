"""Array conversion, shape formatting and window sampling."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cassi.errors import InputError


def to_finite_tensor(values: Tensor | ArrayLike, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    tensor = values.detach().to(torch.float32).contiguous()
    if tensor.numel() == 0:
        raise InputError(f"{name} is empty.")
    # Unlike `isfinite`, the extrema need no temporary of the tensor's size.
    if not torch.stack(tensor.aminmax()).isfinite().all():
        raise InputError(f"{name} contains NaN or infinite values. Replace them and try again.")
    return tensor


def format_shape(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))


def sample_window(
    rng: np.random.Generator, bounds: Sequence[int], shape: Sequence[int]
) -> tuple[int, int, int, int]:
    """Return the top, left, row count and column count of a random window inside `bounds`."""
    top, left = (
        int(rng.integers(limit - size + 1)) for limit, size in zip(bounds, shape, strict=True)
    )
    return top, left, shape[0], shape[1]
