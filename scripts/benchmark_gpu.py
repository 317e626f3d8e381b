"""Time each model on a CUDA GPU, and compare its cube with the CPU's."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from benchmark import MODELS, load_model, measure_seconds, parse_shape, print_table
from benchmark_inputs import UNTRAINED_NETWORKS, Capture, write_captures
from torch import Tensor

from cassi.methods import LRSDN, Method, NetworkMethod
from cassi.solvers.estimate import get_final_cube

BATCH_SIZE = 8
# The second call captures a CUDA graph, so the best of these is a replay.
REPEAT_COUNT = 5


def measure_milliseconds(work: Callable[[], Tensor], repeat_count: int = REPEAT_COUNT) -> float:
    torch.cuda.synchronize()
    return 1000 * measure_seconds(lambda: (work(), torch.cuda.synchronize()), repeat_count)


def format_difference(actual: Tensor, expected: Tensor) -> str:
    return f"{(actual.cpu() - expected).norm() / expected.norm():.0e}"


@torch.no_grad()
def time_method(method: Method, capture: Capture) -> Iterator[list[object]]:
    """Yield a row for each precision: the times, and the relative difference from the CPU."""
    measurement = torch.from_numpy(capture.measurement)[None]
    system = capture.camera.build_capture_system(*capture.measurement.shape)
    # LRSDN draws other random numbers on each device, and takes minutes on a CPU.
    expected = None if isinstance(method, LRSDN) else method.cpu()(measurement, system)
    method, measurement, system = method.cuda(), measurement.cuda(), system.to("cuda")

    def solve() -> Tensor:
        return get_final_cube(method.solve(measurement, system))

    if expected is None:
        yield ["float32", measure_milliseconds(solve, 1), "", "", ""]
    elif not isinstance(method, NetworkMethod):
        yield ["float32", measure_milliseconds(solve), "", "", format_difference(solve(), expected)]
    else:
        batch = measurement.repeat(BATCH_SIZE, 1, 1)
        for precision in ("bfloat16", "float32"):
            method.use_amp(precision == "bfloat16")
            yield [
                precision,
                measure_milliseconds(solve),
                measure_milliseconds(partial(method, measurement, system)),
                measure_milliseconds(partial(method, batch, system), 3) / BATCH_SIZE,
                format_difference(method(batch, system)[-1:], expected),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*MODELS, *UNTRAINED_NETWORKS]
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--sides", nargs="+", type=parse_shape, default=[(256, 256)], metavar="ROWSxCOLS"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Milliseconds a scene.")
    headings = ["Model", "Size", "Precision", "Eager", "Repeated", "Batched", "Difference"]
    with tempfile.TemporaryDirectory() as directory:
        rows = (
            [name, "{}×{}".format(*shape), *row]
            for index, shape in enumerate(options.sides)
            for capture in [write_captures(Path(directory, str(index)), shape, seed=1000)]
            for name in options.models
            for row in time_method(load_model(name, Path(directory))[1], capture)
        )
        print_table(headings, rows)


if __name__ == "__main__":
    main()
