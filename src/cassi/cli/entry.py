"""Hydra's entry point and its error handling. `--help` imports neither torch nor Lightning."""

import gc
import inspect
import io
import logging
import multiprocessing
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, Node, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import cassi.conf
from cassi.allocator import keep_freed_memory
from cassi.cli.path_overrides import quote_path
from cassi.cli.sweeps import MULTIRUN_FLAGS, manage_sweep
from cassi.errors import InputError, Interrupted, make_unknown_key_error

CONFIG_DIRECTORY = Path(cassi.conf.__file__).parent
NULLABLE_GROUPS = ("experiment", "ablation", "condition")
# With the default of 300,000, processes that share cores mostly wait for each other.
SPIN_COUNT = 1000
SWEEP_EXPERIMENT = "experiment=robustness"


def run_command(name: str, job: Callable[[DictConfig], None] | None = None) -> None:
    """Compose conf/`name`.yaml and run `job`: by default, a training or an evaluation."""
    is_sweep = bool(set(MULTIRUN_FLAGS) & set(sys.argv))
    if is_sweep and job is not None:
        sys.exit(f"Error: cassi-{name} runs no sweeps. Remove -m.")
    if not is_sweep and SWEEP_EXPERIMENT in sys.argv:
        sys.argv.insert(1, MULTIRUN_FLAGS[0])
        is_sweep = True
    sys.argv[1:] = [quote_path(argument, is_sweep) for argument in sys.argv[1:]]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors instead of printing them.
    configure_threads()
    job = job or _run_hydra_job
    if not is_sweep:
        # Hydra prints every override before it raises a job's error.
        job = handle_user_errors()(job)
    with handle_user_errors(), manage_sweep(name):
        _check_group_overrides(sys.argv[1:])
        hydra.main("pkg://cassi.conf", name, version_base="1.3")(job)()


def _run_hydra_job(composed: DictConfig) -> None:
    with suspend_garbage_collection():
        from cassi.cli.job import run_job

        if HydraConfig.get().job.name == "train":
            from cassi.cli.training_job import run_training as work
        else:
            from cassi.cli.evaluation_job import run_evaluation as work  # type: ignore[assignment]
    run_job(composed, work)


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Importing torch creates many permanent objects, which no collection needs to scan."""
    is_first_import = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first_import:
            gc.freeze()
        gc.enable()


def configure_threads() -> None:
    """Make idle OpenMP threads sleep soon. Torch reads this when it is first imported."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
        os.environ.setdefault("KMP_BLOCKTIME", "0")


def prepare_process() -> None:
    keep_freed_memory()
    # The children of a joblib worker can't use its start method.
    if multiprocessing.get_start_method() == "loky":
        multiprocessing.set_start_method("spawn", force=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("cassi")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    # Lightning sets its loggers' levels on import, and its advice is about deliberate choices.
    for name in ("pytorch_lightning.utilities.rank_zero", "lightning_fabric.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("pytorch_lightning.accelerators", "lightning_fabric.utilities", "pooch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    signal.signal(signal.SIGTERM, _raise_interrupted)
    signal.signal(signal.SIGINT, _raise_interrupted)


@contextmanager
def handle_user_errors() -> Iterator[None]:
    """Exit with a line or two for an error in the input. Other exceptions keep their traceback."""
    try:
        yield
    except Interrupted as interruption:
        print("Stopped. Continue with resume= and the output directory.", file=sys.stderr)
        sys.exit(128 + interruption.signal)
    except (InputError, HydraException, OmegaConfBaseException, OSError) as error:
        sys.exit(f"Error: {_format_error(error)}")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("allocate|of memory", str(error)):
            raise
        sys.exit("Error: out of memory. Reduce the size of the scene, the batch or the network.")


def _check_group_overrides(arguments: list[str]) -> None:
    """Hydra raises a bare ValueError for a config group's option that is not text."""
    for key, _, value in (argument.partition("=") for argument in arguments):
        options = sorted(
            path.stem for path in CONFIG_DIRECTORY.glob("*/*.yaml") if path.parent.name == key
        )
        is_name = re.fullmatch(r"(?!(null|true|false|nan|inf)\b)[a-z_'\"$].*", value, re.IGNORECASE)
        if options and value == "null" and key in NULLABLE_GROUPS:
            sys.argv.remove(f"{key}={value}")
        elif options and not is_name:
            raise InputError(f"There is no {key} {value!r}. Choose from: {', '.join(options)}.")
        elif key == "output_dir" and value in ("", "null"):
            raise InputError("output_dir must be a path. Remove the override for the default.")


def _format_error(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, InputError):
            return str(cause)
        cause = cause.__cause__
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} {option!r}. Choose from: {', '.join(error.options)}."
    if isinstance(error, OverrideParseException):
        return f"Can't read {error.override!r}. Write KEY=VALUE, and quote text: \"KEY='VALUE'\"."
    if unknown := re.search(r"Could not override '([^']+)'", str(error)):
        texts = (path.read_text("utf-8") for path in CONFIG_DIRECTORY.rglob("*.yaml"))
        known_keys = {key for text in texts for key in re.findall(r"(\w+):", text)}
        return str(make_unknown_key_error(unknown[1], known_keys))
    return " ".join(str(error).splitlines()[:2])


def _raise_interrupted(number: int, frame: object) -> None:
    raise Interrupted(number)


def _get_signature_default(*, _parent_: DictConfig, _node_: Node) -> Any:
    """Resolve `${default:}`, so that each default stands once, in Python."""
    from cassi.checkpoints.targets import import_target

    parameters = inspect.signature(import_target(str(_parent_["_target_"]))).parameters
    default = parameters[_node_._key()].default
    return list(default) if isinstance(default, tuple) else default


OmegaConf.register_new_resolver("default", _get_signature_default, replace=True)
