"""Puts the command line's own help into the manual. MkDocs loads this."""

import contextlib
import io
import os
from typing import Any
from unittest import mock

from _tf_octet_main.arguments import COMMANDS, make_parser

_MARK = "<!-- tools/docs_hooks.py writes the output of --help here -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    if _MARK not in markdown:
        return markdown
    sections = (f"### {name}\n\n```text\n{_help(name)}```" for name in COMMANDS)
    return markdown.replace(_MARK, "\n\n".join(sections))


def _help(command: str) -> str:
    with (
        mock.patch.dict(os.environ, COLUMNS="90"),
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        make_parser().parse_args([command, "--help"])
    return text.getvalue()
