"""Plots of the runs' mean PSNR: against their cost, the system's condition and a swept setting."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from os.path import commonprefix
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cassi.report.comparison_table import ComparisonTable
from cassi.report.figures import MARKERS, STYLE, save_figure, wrap_label
from cassi.report.tables import UNITS, get_score_heading
from cassi.runs.results import RunSummary

# Each label's runs, which differ only in their seed.
Entries = Mapping[str, Sequence[RunSummary]]
# Draws a panel, and returns its legend's entries.
Drawing = Callable[[Axes], dict[str, Any]]


def save_summary_figures(
    table: ComparisonTable, setting: tuple[str, dict[str, float]] | None, directory: Path
) -> None:
    """Save each plot that the runs have data for, with one panel per comparable group."""
    groups = table.group_runs().values()
    merged_groups = [
        {table.shorten_label(label): runs for label, runs in table.merge_seeds(members).items()}
        for members in groups
    ]
    plans = {
        key: [_plan_cost_panel(key, entries) for entries in merged_groups]
        for key in ("seconds", "multiply_accumulates")
    }
    plans["condition"] = list(map(_plan_condition_panel, merged_groups))
    if setting is not None:
        plans["setting"] = [_plan_setting_panel(*setting, members) for members in groups]
    for name, plan in plans.items():
        drawings = {index: each for index, each in enumerate(plan, 1) if each}
        if not drawings:
            continue
        with rc_context(STYLE):
            figure = Figure((7.5, 3 * len(drawings)), layout="constrained")
            panels = figure.subplots(len(drawings), squeeze=False)[:, 0]
            for axes, (index, draw) in zip(panels, drawings.items(), strict=True):
                handles = draw(axes)
                axes.set(title=f"Group {index}" * (len(groups) > 1), ylabel="PSNR (dB)")
                labels = [wrap_label(label, 40) for label in handles]
                options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
                axes.legend(handles.values(), labels, **options)
            save_figure(figure, directory, f"psnr_against_{name}")


def _compute_mean(runs: Sequence[RunSummary], key: str) -> float:
    return fmean(run.mean_row[key] for run in runs) / UNITS.get(key, 1)


def _select_x_scale(axes: Axes, values: Sequence[float]) -> None:
    if 0 < 10 * min(values) < max(values):
        axes.set_xscale("log")
        # The default logarithmic labels are TeX.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")


def _plan_setting_panel(
    key: str, values_by_label: Mapping[str, float], members: Mapping[str, RunSummary]
) -> Drawing | None:
    runs_by_value: dict[float, list[RunSummary]] = {}
    for label, run in members.items():
        if "psnr" in run.mean:
            runs_by_value.setdefault(values_by_label[label], []).append(run)
    points = sorted((value, _compute_mean(runs, "psnr")) for value, runs in runs_by_value.items())
    method = next(iter(members.values())).method.partition(" (")[0]

    def draw(axes: Axes) -> dict[str, Any]:
        values, scores = zip(*points, strict=True)
        _select_x_scale(axes, values)
        axes.set_xlabel(wrap_label(key, 80))
        return {method: axes.plot(values, scores, "o-")[0]}

    return draw if len(points) > 1 else None


def _plan_cost_panel(key: str, entries: Entries) -> Drawing | None:
    # Of a method under several conditions, the first stands for it.
    first_system = next(iter(entries.values()))[0].system
    has_conditions = _plan_condition_panel(entries) is not None
    points = {
        label: (_compute_mean(runs, key), _compute_mean(runs, "psnr"))
        for label, runs in entries.items()
        if all({key, "psnr"} <= run.mean_row.keys() for run in runs)
        and not (has_conditions and runs[0].system != first_system)
    }

    def draw(axes: Axes) -> dict[str, Any]:
        _select_x_scale(axes, [cost for cost, _ in points.values()])
        axes.set_xlabel(f"{get_score_heading(key)} per scene")
        items = zip(points.items(), cycle(MARKERS))
        return {label: axes.scatter(*point, marker=marker) for (label, point), marker in items}

    return draw if points else None


def _plan_condition_panel(entries: Entries) -> Drawing | None:
    """Plot each method over the systems, if each run has its own pair and a method has several."""
    scores = {
        (runs[0].method, runs[0].system): _compute_mean(runs, "psnr")
        for runs in entries.values()
        if all("psnr" in run.mean for run in runs)
    }
    methods, systems = (list(dict.fromkeys(key[axis] for key in scores)) for axis in (0, 1))
    if len(scores) < len(entries) or len(scores) == len(methods):
        return None
    parts = [system.split(", ") for system in systems]
    shared = commonprefix(parts)

    def draw(axes: Axes) -> dict[str, Any]:
        names = [", ".join(each[len(shared) :]) or "clean" for each in parts]
        axes.set_xticks(range(len(names)), [wrap_label(name, 10) for name in names])
        axes.set_xlabel(wrap_label(", ".join(shared), 80))
        axes.grid(alpha=0.3)
        return {
            method: axes.scatter(
                [index for index, system in enumerate(systems) if (method, system) in scores],
                [scores[method, system] for system in systems if (method, system) in scores],
                marker=marker,
            )
            for method, marker in zip(methods, cycle(MARKERS))
        }

    return draw
