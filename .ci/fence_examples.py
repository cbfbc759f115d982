"""Render a docstring's `>>>` lines as code on the site, where Markdown would see block quotes."""

import re
from typing import Any

import griffe

_DOCTEST_PATTERN = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    """A griffe extension that wraps each doctest in a `pycon` code fence."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Rewrite the docstring of `obj` in place."""
        if obj.docstring is not None:
            obj.docstring.value = _DOCTEST_PATTERN.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
