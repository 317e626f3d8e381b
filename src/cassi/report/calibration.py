"""The report of a camera calibration."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from cassi.calibration.bench import CameraCalibration
from cassi.report.images import CaptionedImage
from cassi.report.page import write_template

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SIZE_INCHES, FIGURE_DPI = (4.8, 3.6), 150
MAX_IMAGE_CHARACTERS = 600_000
MASK_DETAIL_CELL_COUNT = 24
MAX_PLOTTED_BAD_PIXELS = 20_000


def write_calibration_report(calibration: CameraCalibration, directory: str | Path) -> Path:
    """Write an offline page that shows a calibration.

    Args:
        calibration: The result of `calibrate_camera`.
        directory: The output directory. It is created if it is missing.

    Returns:
        The path of `report.html`.

    Examples:
        >>> calibration = CameraCalibration.load("camera.h5")  # doctest: +SKIP
        >>> write_calibration_report(calibration, "out").name  # doctest: +SKIP
        'report.html'
    """
    plots = [
        (_plot_field, "The field under each laser. Dashed: the window that the bands cover."),
        (_plot_dispersion, "The dispersion curve, and each laser's residual."),
        (_plot_white_spectrum, "The white tile's signal in each band, at unit transmission."),
        (_plot_mask, "The mask, sheared to remove the tilt. The flat field is included."),
        (_plot_mask_detail, "The center of the mask."),
        (_plot_bad_pixels, "Bad pixels, which are replaced by the mean of their neighbors."),
    ]
    shifts = calibration.laser_shifts[:, 1]
    lasers = calibration.laser_names, calibration.laser_wavelengths, shifts
    path = Path(directory).expanduser() / "report.html"
    write_template(
        path,
        "calibration.html",
        title="Camera calibration",
        properties=[line.split(": ", 1) for line in calibration.describe().splitlines()],
        warnings=calibration.list_warnings(),
        lasers=zip(*lasers, calibration.laser_residuals, strict=True),
        figures=[
            (_render_figure(plot, calibration), caption)
            for plot, caption in plots
            if plot is not _plot_white_spectrum or calibration.has_white_reference
        ],
    )
    return path


def _render_figure(
    plot: Callable[["Figure", CameraCalibration], None], calibration: CameraCalibration
) -> str:
    """Return the data URL of the figure that `plot` draws."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(FIGURE_SIZE_INCHES, FIGURE_DPI, layout="constrained")
    plot(figure, calibration)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return CaptionedImage("", "", image).to_data_url(MAX_IMAGE_CHARACTERS)


def _add_sensor_axes(figure: "Figure", calibration: CameraCalibration) -> Any:
    row_count, column_count = calibration.dark.shape
    return figure.add_subplot(
        xlim=(0, column_count), ylim=(row_count, 0), xlabel="Column", ylabel="Row", aspect="equal"
    )


def _plot_field(figure: "Figure", calibration: CameraCalibration) -> None:
    axes = _add_sensor_axes(figure, calibration)
    to_xy = slice(None, None, 1 if calibration.axis == "rows" else -1)
    unit_square = np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])
    rows, columns = calibration.field
    field_size = columns.stop - columns.start, rows.stop - rows.start
    outline = unit_square * field_size + (columns.start, rows.start)
    for wavelength, shift in zip(
        calibration.laser_wavelengths, calibration.laser_shifts, strict=True
    ):
        axes.plot(*(outline + shift[to_xy]).T, linewidth=1, label=f"{wavelength:g} nm")
    first, last = calibration.band_shifts.min(), calibration.band_shifts.max()
    window = unit_square * np.add(calibration.mask.shape, (0, last - first)) + (0, first)
    window = calibration.origin + window @ [[1, 0], [calibration.slope, 1]]
    axes.plot(*window[:, to_xy].T, "k--", linewidth=0.7)
    axes.legend(loc="center", fontsize="small", ncols=1 + len(calibration.laser_names) // 9)


def _plot_dispersion(figure: "Figure", calibration: CameraCalibration) -> None:
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    upper.plot(calibration.wavelengths, calibration.band_shifts, ".-", linewidth=1, label="Bands")
    lasers = calibration.laser_wavelengths
    upper.plot(lasers, calibration.laser_shifts[:, 1], "o", fillstyle="none", label="Lasers")
    upper.set(ylabel="Shift, pixels")
    upper.legend()
    limit = max(0.1, 1.3 * np.abs(calibration.laser_residuals).max())
    lower.axhline(0, color="gray", linewidth=0.7)
    lower.plot(lasers, calibration.laser_residuals, "C1o")
    lower.set(xlabel="Wavelength, nm", ylabel="Residual", ylim=(-limit, limit))


def _plot_white_spectrum(figure: "Figure", calibration: CameraCalibration) -> None:
    axes = figure.add_subplot(xlabel="Wavelength, nm", ylabel="Counts")
    axes.plot(calibration.wavelengths, np.asarray(calibration.white_spectrum), ".-")
    axes.set_ylim(bottom=0)


def _show_transmission(figure: "Figure", mask: np.ndarray, axis: str, interpolation: str) -> None:
    axes = figure.add_subplot()
    image = mask.T if axis == "rows" else mask
    figure.colorbar(axes.imshow(image, "gray", vmin=0, vmax=1, interpolation=interpolation))


def _plot_mask(figure: "Figure", calibration: CameraCalibration) -> None:
    _show_transmission(figure, calibration.mask, calibration.axis, "antialiased")


def _plot_mask_detail(figure: "Figure", calibration: CameraCalibration) -> None:
    size = round(MASK_DETAIL_CELL_COUNT * max(calibration.cell_size, 1))
    top, left = (max(0, length - size) // 2 for length in calibration.mask.shape)
    detail = calibration.mask[top : top + size, left : left + size]
    _show_transmission(figure, detail, calibration.axis, "nearest")


def _plot_bad_pixels(figure: "Figure", calibration: CameraCalibration) -> None:
    stride = 1 + len(calibration.bad_pixels) // MAX_PLOTTED_BAD_PIXELS
    rows, columns = calibration.bad_pixels[::stride].T
    _add_sensor_axes(figure, calibration).plot(columns + 0.5, rows + 0.5, "C3.", markersize=3)
