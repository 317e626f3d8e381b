"""Offline HTML files from the templates."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from cassi.atomic import write_atomically
from cassi.report.colour_tables import get_heat_palette
from cassi.report.tables import Table, get_score_heading


def write_page(path: Path, title: str, table: Table, sections: Iterable[dict[str, Any]]) -> None:
    """Each of `sections`, from `SceneViewer`, is written before the next is generated."""
    palette = get_heat_palette().tolist()
    write_template(path, "page.html", title=title, table=table, sections=sections, palette=palette)


def write_template(path: Path, name: str, **context: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cassi.report"),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(get_score_heading=get_score_heading)
    stream = environment.get_template(name).stream(context)
    with write_atomically(path) as temporary_path:
        stream.dump(str(temporary_path), encoding="utf-8", errors="replace")
