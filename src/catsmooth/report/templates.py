"""Rendering and writing of the self-contained HTML pages."""

import os
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from catsmooth.io.writers.atomic import check_replaceable, write_atomically


@cache
def _get_environment() -> Environment:
    """Return the Jinja environment, which escapes values and rejects undefined names."""
    loader = PackageLoader("catsmooth.report", "html")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined)


def render_template(name: str, /, **values: object) -> str:
    """Return the HTML of a template, with all of `values` escaped."""
    return _get_environment().get_template(name).render(**values)


def write_page(html: str, path: str | os.PathLike[str]) -> None:
    """Write `html` atomically, raising an error if `path` is a file that may contain data."""
    check_replaceable(path, "report", b"<!doctype html>")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="backslashreplace")
