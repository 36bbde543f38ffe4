"""The examples on the pages about ops and layers run, and their assertions hold."""

import re
from pathlib import Path

import pytest

from tf_octet.ops import registry

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS / "ops-api.md", DOCS / "stock-ops.md", DOCS / "keras.md", *sorted(DOCS.glob("ops/*"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "endpoints", dict(registry.endpoints))
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert "assert " in code
    exec(compile(code, page.name, "exec"), {"__name__": "example"})
