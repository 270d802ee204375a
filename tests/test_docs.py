"""Runs the Python blocks of the README and of docs/. A page's blocks share one process and one temporary folder."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NOT_RUN = ["<!-- needs: gpu -->", "<!-- needs: data -->"]
if not importlib.util.find_spec("torch"):
    NOT_RUN.append("<!-- needs: torch -->")


def python_blocks(page):
    """Each block's source, padded so that a traceback gives the page's line numbers, and whether it is to be run."""
    lines, start = page.read_text(encoding="utf-8").splitlines(), None
    for number, line in enumerate(lines):
        if start is None and line.lstrip().startswith("```"):
            start = number
        elif start is not None and line.strip() == "```":
            margin, _, language = lines[start].partition("```")
            if language.strip().lower().startswith("py"):
                source = "\n" * (start + 1) + "\n".join(text.removeprefix(margin) for text in lines[start + 1 : number])
                yield source, start == 0 or lines[start - 1].strip() not in NOT_RUN
            start = None
    assert start is None, f"{page}, line {start + 1}: the block is not closed"


def run_page(page, folder):
    program = ""
    for source, runs in python_blocks(page):
        code = f"compile({source!r}, {str(page)!r}, 'exec')"  # A block that cannot run here must still be Python.
        program += f"exec({code})\n" if runs else f"{code}\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True, "timeout": 900}
    return subprocess.run([sys.executable, "-"], input=program, **options)


@pytest.mark.parametrize("page", [page for page in PAGES if any(python_blocks(page))], ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_broken_block_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    blocks = [
        "```python\nx = 0\n```",
        "<!-- needs: gpu -->\n```python\nx = 1\n```",
        "- item\n  ```python\n  1 / x\n  ```",
    ]
    page.write_text("\n".join(blocks))
    result = run_page(page, tmp_path)
    assert result.returncode and 'page.md", line 10' in result.stderr and "ZeroDivisionError" in result.stderr
