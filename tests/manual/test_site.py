"""The generated pages are current, and the site builds."""

import re
import runpy
import subprocess
import sys

from tests.manual.pages import DOCS, ROOT


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()
    assert set(pages) == {page.path for page in DOCS if page.is_generated}
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run scripts/reference.py"


def test_the_site_builds(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    # MkDocs shows as plain text some blocks and tables that GitHub renders.
    unrendered = re.compile(r"```|<p><code>\w+\n|\| ?---")
    assert [page for page in tmp_path.rglob("*.html") if unrendered.search(page.read_text(encoding="utf-8"))] == []
