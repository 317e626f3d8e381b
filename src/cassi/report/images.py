"""The static images of a scene, as PNG files and as data for the page."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cassi.atomic import write_atomically
from cassi.report.colour_tables import get_heat_palette
from cassi.report.rendering import compute_display_maximum, replace_non_finite

MAX_EMBEDDED_SIZE = 1024
SCALE_PERCENTILE = 99.5
# Spectra below this fraction of the bright pixels' norm are noise: their angle is not shown.
MIN_NORM_FRACTION = 0.01


@dataclass(frozen=True)
class CaptionedImage:
    kind: str
    caption: str
    image: Image.Image

    @cached_property
    def png(self) -> bytes:
        """Encoded once, for both the file and the page."""
        text = PngInfo()
        text.add_itxt("Description", self.caption)
        return _encode_image(self.image, "png", pnginfo=text, compress_level=1)

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.png)

    def to_data_url(self, max_characters: int) -> str:
        """Encode as PNG if that fits `max_characters`, otherwise as a downscaled JPEG."""
        if self.image.width * self.image.height <= 2 * max_characters:
            url = _format_data_url("png", self.png)
            if len(url) <= max_characters:
                return url
        image = self.image.convert("RGB")
        max_size = min(MAX_EMBEDDED_SIZE, max(image.size))
        while True:
            image.thumbnail((max_size, max_size), Image.Resampling.BOX)
            url = _format_data_url("jpeg", _encode_image(image, "jpeg", quality=88, subsampling=0))
            if len(url) <= max_characters or max_size <= 16:
                return url
            max_size = max_size * 3 // 4


@dataclass(frozen=True)
class Panel:
    """An image on the page. A heat map's scale ends at `maximum`, and starts at 0 if not signed."""

    figure: CaptionedImage
    maximum: float | None = None
    unit: str = ""
    is_signed: bool = False


def _encode_image(image: Image.Image, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def _format_data_url(file_format: str, content: bytes) -> str:
    return f"data:image/{file_format};base64,{base64.b64encode(content).decode()}"


def _create_greyscale_image(values: np.ndarray, maximum: float) -> Image.Image:
    return Image.fromarray(np.rint(np.clip(values, 0, maximum) / maximum * 255).astype(np.uint8))


def create_heat_map(values: np.ndarray, maximum: float) -> Image.Image:
    image = _create_greyscale_image(values, maximum)
    image.putpalette(get_heat_palette().tobytes())
    return image


def create_measurement_image(measurement: np.ndarray) -> CaptionedImage:
    values = replace_non_finite(measurement).reshape(-1, measurement.shape[-1])
    caption = "Measurement, {} × {}".format(*values.shape)
    return CaptionedImage(
        "measurement",
        caption,
        _create_greyscale_image(values, compute_display_maximum(values, SCALE_PERCENTILE)),
    )


def compute_error_maps(
    cube: np.ndarray, ground_truth: np.ndarray, valid: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's RMSE over the bands, and its spectral angle in degrees (zero where dark).

    Both are zero where `valid` is false.
    """

    def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("brc,brc->rc", first, second, dtype=np.float64)

    cube_energy, reference_energy, inner_product = (
        dot(cube, cube),
        dot(ground_truth, ground_truth),
        dot(cube, ground_truth),
    )
    rmse = np.sqrt(np.maximum(cube_energy + reference_energy - 2 * inner_product, 0) / len(cube))
    lengths = np.sqrt(cube_energy * reference_energy)
    cosine = np.divide(inner_product, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    is_bright = reference_energy > MIN_NORM_FRACTION**2 * compute_display_maximum(reference_energy)
    is_valid = True if valid is None else valid
    return rmse * is_valid, np.degrees(np.arccos(np.clip(cosine, -1, 1))) * (is_bright & is_valid)
