"""Time each model and feature by command and from Python, and check the speed targets."""

import argparse
import json
import math
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import torch
from benchmark_inputs import (
    UNTRAINED_NETWORKS,
    WAVELENGTHS,
    Capture,
    write_calibration_frames,
    write_captures,
    write_untrained_checkpoint,
)
from process_usage import measure_command, measure_process

from cassi.allocator import keep_freed_memory
from cassi.api import reconstruct
from cassi.calibration import calibrate_camera, prepare_capture
from cassi.data import files
from cassi.methods import LRSDN, TV, GapTV, Method, TwIST, load_checkpoint
from cassi.metrics import score
from cassi.report import FigureOptions, compare, write_report

# Each model's overrides, and the same model in Python.
MODELS: dict[str, tuple[str, Callable[[], Method]]] = {
    "ca_dun": ("model=ca_dun", lambda: load_checkpoint(model_name="ca_dun").method()),
    "tv": ("model=tv", TV),
    "gap_tv": ("model=gap_tv", GapTV),
    "twist": ("model=twist", TwIST),
    "lade_dun": ("model=lade_dun", lambda: load_checkpoint().method()),
    "lrsdn_fast": ("model=lrsdn model.effort=fast", partial(LRSDN, effort="fast")),
    "lrsdn": ("model=lrsdn", LRSDN),
}
PARTS = ("import", "set-up", "solve", "scoring", "report")
TIMED_COMMAND = str(Path(__file__).with_name("timed_command.py"))
SEQUENCE_LENGTH = 50
Shape = tuple[int, int]


def load_model(name: str, directory: Path) -> tuple[list[str], Method]:
    """Return a model's overrides and its method. Untrained weights are saved in `directory`."""
    if name in MODELS:
        return MODELS[name][0].split(), MODELS[name][1]()
    path = write_untrained_checkpoint(directory, name)
    return [f"ckpt={path}"], load_checkpoint(path).method()


def measure_seconds(work: Callable[[], object], repeat_count: int = 1) -> float:
    return min(timeit.repeat(work, number=1, repeat=repeat_count))


def print_table(headings: list[str], rows: Iterator[list[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        cells = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)


class Benchmark:
    def __init__(self, directory: Path, seed: int) -> None:
        self.directory, self.seed, self.indices = directory, seed, count()

    def make_directory_path(self) -> Path:
        return self.directory / str(next(self.indices))

    def write_captures(self, shape: Shape, capture_count: int = 1) -> Capture:
        return write_captures(self.make_directory_path(), shape, self.seed, capture_count)

    def run_reconstruct(self, capture: Capture, *overrides: str) -> float:
        run = self.make_directory_path()
        usage = measure_command("reconstruct", *capture.overrides, *overrides, f"output_dir={run}")
        return usage.seconds

    def time_models(
        self, names: list[str], shapes: list[Shape], max_seconds: float
    ) -> Iterator[list[object]]:
        captures = [self.write_captures(shape) for shape in shapes]
        for name in names:
            overrides, method = load_model(name, self.directory)
            seconds_per_pixel = 0.0
            for shape, capture in zip(shapes, captures, strict=True):
                if seconds_per_pixel * math.prod(shape) > max_seconds:
                    yield [name, "{}×{}".format(*shape), "skipped"]
                    continue
                output = f"output_dir={self.make_directory_path()}"
                usage = measure_process(
                    TIMED_COMMAND, "reconstruct", *capture.overrides, *overrides, output
                )
                parts = json.loads(usage.output.splitlines()[-1])
                seconds_per_pixel = parts["solve"] / math.prod(shape)
                call = partial(reconstruct, capture.measurement, capture.camera, method)
                split = [parts[part] for part in PARTS if part != "scoring"]
                figures = usage.seconds, *split, usage.gigabytes, measure_seconds(call)
                yield [name, "{}×{}".format(*shape), *figures]

    def time_features(self, shape: Shape) -> Iterator[tuple[str, float | str, float]]:
        """Yield each feature's name, and its seconds by command and from Python."""
        capture, directory = self.write_captures(shape), self.make_directory_path()
        frames = write_calibration_frames(directory, shape)
        overrides = [f"{key}={path}" for key, path in frames.items()]
        usage = measure_command("calibrate", *overrides, f"output_dir={directory / 'camera'}")
        yield "cassi-calibrate", usage.seconds, measure_seconds(lambda: calibrate_camera(**frames))
        frame = torch.from_numpy(capture.measurement)
        calibrate = partial(prepare_capture, frame, capture.camera)
        yield "Self-calibration and checks", "", measure_seconds(calibrate)

        cube = torch.from_numpy(capture.cube)
        files.write(directory / "scenes" / "scene", capture.cube, WAVELENGTHS, "envi")
        dataset = "dataset=folder", f"dataset.root={directory / 'scenes'}", "hardware=cpu"
        run, model = directory / "run", ("model=gap_tv", "model.iterations=1")
        usage = measure_process(TIMED_COMMAND, "eval", *dataset, *model, f"output_dir={run}")
        parts = json.loads(usage.output.splitlines()[-1])
        yield "The metrics", parts["scoring"], measure_seconds(lambda: score(0.9 * cube, cube))
        yield "The report", parts["report"], measure_seconds(lambda: write_report(run))
        output = directory / "comparison"
        usage = measure_command("compare", str(run), "--output", str(output))
        call = partial(compare, [run], output, figures=FigureOptions())
        yield "cassi-compare, with figures", usage.seconds, measure_seconds(call)
        for name in files.FORMATS:
            write = partial(files.write, directory / name, capture.cube, WAVELENGTHS, name)
            yield f"Writing {name}", "", measure_seconds(write)
            yield (
                f"Reading {name}",
                "",
                measure_seconds(partial(files.read, write(), dimensions=(3,))),
            )

    def check_targets(self) -> Iterator[list[object]]:
        """Yield each target's name, its two times, their ratio and its limit."""
        for name, seconds, baseline, limit in self._measure_targets():
            yield [name, seconds, baseline, seconds / baseline, limit]

    def _measure_targets(self) -> Iterator[tuple[str, float, float, float]]:
        def time_python(code: str) -> float:
            return min(measure_process("-c", code).seconds for _ in range(3))

        seconds = min(measure_command("reconstruct", "--help").seconds for _ in range(3))
        lightning_seconds = time_python("import torch, pytorch_lightning")
        yield "`--help`; importing torch and Lightning", seconds, lightning_seconds, 1 / 3

        capture = self.write_captures((256, 256))
        alone = min(self.run_reconstruct(capture) for _ in range(3))
        call = measure_seconds(partial(reconstruct, capture.measurement, capture.camera), 3)
        baseline = time_python("import torch") + call
        yield (
            "One capture, less 1 s; importing torch and the Python call",
            alone - 1,
            baseline,
            1.25,
        )

        seconds = self.run_reconstruct(self.write_captures((256, 256), SEQUENCE_LENGTH))
        # The run's own times would include the reading and writing that overlap them.
        system = capture.camera.build_capture_system(*capture.measurement.shape)
        solve = partial(MODELS["ca_dun"][1](), torch.from_numpy(capture.measurement)[None], system)
        solves = timeit.timeit(solve, number=SEQUENCE_LENGTH)
        yield f"{SEQUENCE_LENGTH} captures; their solves", seconds, solves, 1.5

        for name in ("tv", "ca_dun"):
            method, sizes = MODELS[name][1](), []
            for each in (self.write_captures((1024, 1024)), capture):
                system = each.camera.build_capture_system(*each.measurement.shape)
                solve = partial(method, torch.from_numpy(each.measurement)[None], system)
                sizes.append(measure_seconds(solve, 2))
            yield f"`{name}` at 1024²; at 256²", sizes[0], sizes[1], 20.0

        for name in ("tv", "ca_dun"):
            each = self.write_captures((512, 512))
            run_once = partial(self.run_reconstruct, each, f"model={name}")
            with ThreadPoolExecutor() as pool:
                runs = [pool.submit(run_once) for _ in range(2)]
            together = max(run.result() for run in runs)
            yield f"Two `{name}` commands at once, 512²; one", together, run_once(), 2.3


def parse_shape(text: str) -> Shape:
    row_count, _, column_count = text.partition("x")
    return int(row_count), int(column_count or row_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sections, names = ["models", "features", "targets"], [*MODELS, *UNTRAINED_NETWORKS]
    shapes = [(64, 64), (256, 256), (660, 660), (2048, 2448)]
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--sides", nargs="+", type=parse_shape, default=shapes, metavar="ROWSxCOLS")
    parser.add_argument("--seed", type=int, default=1000, help="of the scenes and the masks")
    parser.add_argument(
        "--max-seconds", type=float, default=300, help="skip a solve that would take longer"
    )
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(Path(directory), options.seed)
        if "targets" in options.sections:
            headings = ["Work; baseline", "Seconds", "Baseline", "Ratio", "Limit"]
            print_table(headings, benchmark.check_targets())
        if "models" in options.sections:
            parts = [part.capitalize() for part in PARTS if part != "scoring"]
            print_table(
                ["Model", "Size", "Command", *parts, "Resident GB", "Python"],
                benchmark.time_models(options.models, options.sides, options.max_seconds),
            )
        if "features" in options.sections:
            rows = (
                [name, "{}×{}".format(*shape), *seconds]
                for shape in options.sides
                for name, *seconds in benchmark.time_features(shape)
            )
            print_table(["Feature", "Size", "Command", "Python"], rows)


if __name__ == "__main__":
    main()
