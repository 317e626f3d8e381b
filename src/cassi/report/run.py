"""The report of one run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cassi.allocator import release_freed_memory
from cassi.atomic import write_text
from cassi.report.page import write_page
from cassi.report.tables import (
    build_summary_records,
    build_summary_table,
    format_csv,
    format_run_title,
)
from cassi.report.viewer import SceneViewer
from cassi.runs.results import RunSummary, get_cube_path, load_scene, load_summary

MAX_PARALLEL_BYTES = 150_000_000


def _build_section(run_directory: Path, name: str, trained_on: bool) -> dict[str, Any]:
    note = "The model trained on this scene, so it is not in the mean." if trained_on else ""
    viewer = SceneViewer(name, {"Reconstruction": load_scene(run_directory, name)}, note)
    panels = dict(zip(["reconstruction", "truth"], viewer.colour_panels, strict=False))
    for panel in viewer.measurements + viewer.errors + viewer.diagnostics:
        panels[panel.figure.kind] = panel
    for kind, panel in panels.items():
        panel.figure.save(run_directory / "pictures" / f"{name.replace('/', '%2F')}_{kind}.png")
    return viewer.build_section()


def _build_sections(run: Path, summary: RunSummary) -> Iterator[dict[str, Any]]:
    """Build two sections at a time, since compression releases the GIL; large ones singly."""
    names = list(summary.scenes)
    paths = (get_cube_path(run, name) for name in names)
    is_small = all(path.exists() and path.stat().st_size < MAX_PARALLEL_BYTES for path in paths)
    thread_count = 2 if is_small else 1
    if not is_small:
        release_freed_memory()
    with ThreadPoolExecutor(thread_count) as pool:
        for start in range(0, len(names), thread_count):
            yield from pool.map(
                lambda name: _build_section(run, name, name in summary.trained_on),
                names[start : start + thread_count],
            )


def write_report(run: Path) -> Path:
    """Write `metrics.csv`, `pictures/` and `report.html` into a finished run's directory.

    Args:
        run: The run's `output_dir`.

    Returns:
        The path of `report.html`.

    Raises:
        InputError: If `run` has no valid `metrics.json`, or lacks a scene's files.

    Examples:
        >>> write_report(Path("missing"))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        cassi.errors.InputError: missing ...
    """
    summary = load_summary(run)
    write_text(run / "metrics.csv", format_csv(build_summary_records(summary)))
    sections = _build_sections(run, summary)
    page = run / "report.html"
    write_page(page, format_run_title(summary), build_summary_table(summary), sections)
    return page
