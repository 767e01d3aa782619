"""The site's source is the repository itself, so a link that works there works here too."""

import logging
import re
import shutil
import sys
from importlib.metadata import version as installed_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
logging.getLogger("jax").setLevel(logging.WARNING)

project = "pullback"
release = installed_version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference"]

root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
nb_execution_mode = "off"  # Notebooks are committed with their outputs.

default_role = "py:obj"
add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # Fits 100 columns.
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def add_navigation(app, docname, source):
    """List the pages as the README's tables do. One that they leave out fails the build."""
    if docname != root_doc:
        return
    for section in re.split(r"^#+ ", source[0], flags=re.MULTILINE):
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\.(?:md|ipynb)\)", section, flags=re.MULTILINE)
        if pages:
            entries = "\n".join(f"{title} <{path}>" for title, path in pages)
            caption = section.partition("\n")[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def add_home_page(app, error):
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_home_page)
