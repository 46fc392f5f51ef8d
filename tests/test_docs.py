"""The Python blocks of each page run, in order. scripts/docs checks the links."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix().removeprefix("docs/"): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def python_blocks(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if python_blocks(name)])
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(python_blocks(name)), "utf-8")
    runpy.run_path("page.py", run_name="__main__")
