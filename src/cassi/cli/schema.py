"""The typed configuration of each command. Defaults are in the YAML files and the targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

from cassi.cli.type_checks import Component, convert_value, parse_dataclass
from cassi.data.captures import CaptureDataset
from cassi.data.files import FORMATS
from cassi.data.scenes import SceneDataset
from cassi.errors import InputError, check_choice, check_integer, check_positive_number
from cassi.methods import Method
from cassi.metrics import CONVENTIONS


class ConfigGroup:
    @classmethod
    def parse(cls, node: Any, key: str) -> Self:
        return parse_dataclass(cls, node, key)


@dataclass(frozen=True, kw_only=True)
class HardwareConfig(ConfigGroup):
    accelerator: Literal["auto", "cpu", "gpu"]
    devices: int
    nodes: int
    amp: bool
    compile: bool

    def __post_init__(self) -> None:
        check_integer("hardware.devices", self.devices)
        check_integer("hardware.nodes", self.nodes)

    @property
    def process_count(self) -> int:
        return self.devices * self.nodes


@dataclass(frozen=True, kw_only=True)
class LoggerConfig(ConfigGroup):
    name: Literal["csv", "wandb"]
    project: str | None = None
    entity: str | None = None
    offline: bool = False


@dataclass(frozen=True, kw_only=True)
class SystemConfig(ConfigGroup):
    name: Literal["sd_cassi", "dd_cassi"] | None
    mask: str | None
    mask_variable: str | None
    mask_band_axis: Literal["first", "last"] | None
    step: float | None
    offsets: tuple[float, ...] | None
    axis: Literal["rows", "columns"] | None
    bands: int | None
    noise: Component


@dataclass(frozen=True, kw_only=True)
class DatasetConfig(ConfigGroup):
    """`component` is the dataset without its `root`; the other fields locate its files."""

    name: str
    component: Component
    root: Path | None = None
    has_files: bool = False
    own_masks: tuple[str, ...] = ()
    subfolder: str = ""
    download: bool | None = None
    url: str = ""
    sha256: str | None = None

    @classmethod
    def parse(cls, node: Any, key: str) -> Self:
        if not isinstance(node, Mapping):
            return super().parse(node, key)
        own = {each.name: node[each.name] for each in fields(cls) if each.name in node}
        rest = {name: value for name, value in node.items() if name not in own}
        component = Component.parse(rest, key, null_is_default=True)
        if not component.is_subclass(SceneDataset) and not component.is_subclass(CaptureDataset):
            raise InputError(f"{key}._target_={component.target} is not a dataset class.")
        return parse_dataclass(cls, own, key, component=component, has_files="root" in node)

    @property
    def has_captures(self) -> bool:
        return self.component.is_subclass(CaptureDataset)


@dataclass(frozen=True, kw_only=True)
class TargetName(ConfigGroup):
    """A `_target_` that is imported only when it is used."""

    _target_: str


@dataclass(frozen=True, kw_only=True)
class ModelConfig(ConfigGroup):
    """Either a `method` without weights, or a trainable `network`."""

    name: str
    method: Component | None = None
    network: Component | None = None
    # Importing it loads Lightning, which inference doesn't need.
    training_module: TargetName | None = None
    start: "ModelConfig | None" = None
    initial_weights: Literal["builtin"] | None = None

    @classmethod
    def parse(cls, node: Any, key: str) -> Self:
        if not isinstance(node, Mapping):
            return super().parse(node, key)
        if "_target_" in node:
            rest = {name: value for name, value in node.items() if name != "start"}
            parsed = {"method": Component.parse(rest, key)}
            if not parsed["method"].is_subclass(Method):
                raise InputError(f"{key}._target_={node['_target_']} is not a subclass of Method.")
            names = ["name", "start"]
        elif "network" in node:
            parsed = {"network": Component.parse(node["network"], f"{key}.network", True)}
            # The other keys are values for the network's interpolations.
            names = ["name", "start", "training_module", "initial_weights"]
        else:
            raise InputError("A model's YAML needs name, and network with a _target_.")
        own = {name: node[name] for name in names if name in node}
        return parse_dataclass(cls, own, key, **parsed)

    @property
    def trainable(self) -> "ModelConfig | None":
        """This model or its start, whichever is a network."""
        return self if self.network else self.start and self.start.trainable


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The settings that all commands share. `document` is their source, for storing."""

    document: Mapping[str, Any] = field(compare=False)
    command: str
    experiment: str | None
    ablation: str | None
    seed: int
    output_dir: Path
    resume: Path | None
    save_minutes: float
    ckpt: str | None
    camera: Path | None
    trusted_modules: tuple[str, ...]
    stages: int | None
    convention: str
    paper_ergas: bool
    formats: tuple[str, ...]
    synthetic_size: int | None
    model: ModelConfig
    system: SystemConfig
    dataset: DatasetConfig
    hardware: HardwareConfig
    logger: LoggerConfig

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, minimum=0)
        check_positive_number("save_minutes", self.save_minutes, allow_zero=True)
        check_choice("convention", self.convention, CONVENTIONS)
        for name in self.formats:
            check_choice("Each of formats", name, FORMATS)
        if self.ckpt is not None and self.model.trainable is None:
            raise InputError(f"{self.model.name} doesn't use a checkpoint. Remove ckpt or model.")


@dataclass(frozen=True, kw_only=True)
class EvalConfig(RunConfig):
    condition: str | None = None
    mask_variation: Component | None = None
    predictions: Path | None = None
    predictions_variable: str | None = None
    predictions_band_axis: Literal["first", "last"] | None = None


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RunConfig):
    phase: Literal["both", 1, 2]
    checkpoint_stages: bool
    schedule: Component
    batches: Component
    optimizer: Component
    scheduler: Component
    loss: Component


def parse_config(document: Mapping[str, Any]) -> RunConfig:
    """Check every key of a resolved config, and return it typed."""
    node, parsed = dict(document), {}
    presets = node.pop("presets", None)
    size = presets.get("synthetic_size") if isinstance(presets, Mapping) else None
    parsed["synthetic_size"] = convert_value(size, int | None, "presets.synthetic_size")
    if node["command"] == "reconstruct":
        parsed["dataset"] = _parse_captures(node)
    cls = {"train": TrainConfig, "eval": EvalConfig}.get(node["command"], RunConfig)
    return parse_dataclass(cls, node, "", document=document, **parsed)


def _parse_captures(node: dict[str, Any]) -> DatasetConfig:
    """Remove the keys of `cassi-reconstruct` that describe its captures, and parse them."""
    root = convert_value(node.pop("measurement", None), Path | None, "measurement")
    if root is None:
        raise InputError("Give the capture, or a directory of them, as measurement=PATH.")
    hints = CaptureDataset.__annotations__
    arguments = {
        name: convert_value(node.pop(name), hints[name], name)
        for name in CAPTURE_KEYS
        if name in node
    }
    component = Component(f"{CaptureDataset.__module__}.{CaptureDataset.__name__}", arguments)
    return DatasetConfig(name="captures", component=component, root=root, has_files=True)


CAPTURE_KEYS = (
    "variable",
    "wavelengths",
    "dark",
    "dark_variable",
    "saturation",
    "check_mask",
    "self_calibration",
    "reference",
    "reference_variable",
    "reference_band_axis",
    "reference_peak",
)
