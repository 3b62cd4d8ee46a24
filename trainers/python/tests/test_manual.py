"""Runs the Python examples of the manual's pages that import warpstore.

The examples of a page run one after another, as one program in an empty folder. One that
follows the line `<!-- not run -->` is only compiled.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE = re.compile(
    r"^(<!-- not run -->\n+)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE
)
IMPORT = re.compile(r"^(import|from) warpstore", re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if IMPORT.search(page.read_text(encoding="utf-8"))
]


def test_the_pages_are_found():
    assert ROOT / "docs" / "pyg.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    # Blank lines stand for the prose, so that a traceback has the page's line numbers.
    program = ""
    for example in EXAMPLE.finditer(text):
        is_skipped, code = example.groups()
        compile(code, page.name, "exec")
        if not is_skipped:
            program += "\n" * (
                text.count("\n", 0, example.start(2)) - program.count("\n")
            )
            program += code
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(program, encoding="utf-8")
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
