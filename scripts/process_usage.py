"""Running a command in a process of its own, so that its peak memory is its own."""

import json
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    output: str
    seconds: float
    gigabytes: float


def measure_process(*arguments: str) -> Usage:
    """Run Python with `arguments`."""
    # A child's peak starts at its parent's size, so a small process is put in between.
    result = subprocess.run([sys.executable, __file__, *arguments], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"This failed: {' '.join(arguments)}\n{result.stderr}")
    return Usage(*json.loads(result.stdout))


def measure_command(module: str, *overrides: str) -> Usage:
    return measure_process("-c", f"from cassi.cli.{module} import main; main()", *overrides)


def main() -> None:
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, *sys.argv[1:]], text=True)
    seconds, unit = time.perf_counter() - start_time, 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    print(json.dumps(Usage(output, seconds, peak_bytes / 1e9)))


if __name__ == "__main__":
    main()
