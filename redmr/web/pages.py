"""Rendering the pages' templates, with every value escaped."""

from typing import Any

import jinja2

from redmr.protocol.units import show_size, show_time

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("redmr.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _percent(part: float, whole: float = 1) -> str:
    return f"{100 * part / whole if whole else 0:.2f}%"


_environment.filters.update(size=show_size, time=show_time, count="{:,}".format, percent=_percent)


def render(template: str, view: dict[str, Any], live: bool = True) -> str:
    """A page that is not `live` has no links and no script, and so stands alone."""
    return _environment.get_template(template).render(view, live=live)
