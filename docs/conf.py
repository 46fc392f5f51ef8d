"""Sphinx's settings for scripts/docs.

The pages are plain Markdown, so that they read well in the repository. The two things that need
directives, the sidebar and the docstrings, are added here as the pages are read.
"""

import re
import shutil
from importlib import import_module
from pathlib import Path
from typing import get_args

DOCS = Path(__file__).parent

project = html_title = "gridwarp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source folder is the repository, so a relative link means the same here as on GitHub.
root_doc = "README"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build", "output"]
myst_heading_anchors = 6
smartquotes_action = "D"  # only dashes: the quotes of "bilinear" are Python's

default_role = "code"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_show_sphinx = False


def sidebar():
    """The sections of docs/index.md, each with the pages that its list links to."""
    trees = [["", "Contents <docs/index>"]]
    for section in (DOCS / "index.md").read_text("utf-8").split("\n## ")[1:]:
        links = re.findall(r"^- \[(.+?)\]\((.+?)\.md\)", section, re.M)
        entries = [f"{title.strip('`')} <docs/{page}>" for title, page in links]
        trees.append([f":caption: {section.splitlines()[0]}", "", *entries])
    return "".join("\n".join(["\n```{toctree}", ":hidden:", *tree, "```\n"]) for tree in trees)


def docstrings(name):
    """The directives for a module's public functions and then its types."""
    module = import_module(name)
    functions, types = [], []
    for each in module.__all__:
        value = getattr(module, each)
        if isinstance(value, type):
            types.append(f".. autoclass:: {each}\n   :members:")
        elif get_args(value):
            union = " | ".join(member.__name__ for member in get_args(value))
            types.append(f".. py:type:: {each}\n   :canonical: {union}")
        elif callable(value):
            functions.append(f".. autofunction:: {each}")
    lines = [f".. automodule:: {name}", *functions, *types]
    return "\n\n".join([f"# `{name}`", "```{eval-rst}", *lines, "```\n"])


def add_directives(app, page, source):
    if page == root_doc:
        source[0] += sidebar()
    elif page.startswith("docs/reference/api/"):  # its title names the module
        source[0] = docstrings(re.match(r"# `(.+)`", source[0])[1])


def write_front_page(app, error):
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_directives)
    app.connect("build-finished", write_front_page)
