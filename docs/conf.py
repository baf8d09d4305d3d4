"""Configure Sphinx, which `make site` runs.

The site's source is the repository's root, so links to the README and the changelog work in it
as they do on a code host.
"""

import json
import re
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.transforms import SphinxTransform

import nmt

project, release = "nmt", nmt.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
# Sphinx would otherwise walk through the environments and the workspace.
exclude_patterns = [".*", "build", "data", "runs"]

extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4
smartquotes = False  # It would turn the two hyphens of an option into a dash.

default_role = "code"  # Docstrings put names in single backticks.
autodoc_default_options = {"undoc-members": True}
autodoc_inherit_docstrings = False  # PyTorch's own docstrings say nothing about a part.
maximum_signature_line_length = 80
python_use_unqualified_type_names = True

html_theme = "furo"
html_title = f"nmt {release}"
html_extra_path = ["site"]
html_copy_source = html_show_copyright = False


def add_navigation(_app: Sphinx, name: str, source: list[str]) -> None:
    """Turn each list of the index into a toctree, which a code host would show as raw text."""
    if name == root_doc:
        toctrees = ["```{toctree}\n:hidden:\nGetting started <../README>\n```"]
        for section in source[0].split("\n## ")[1:]:
            links = re.findall(r"\]\(([^)]+)\)", section)
            pages = [str(Path(link).with_suffix("")) for link in links]
            caption = json.dumps(section.partition("\n")[0].rpartition("</a>")[2])
            lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
            toctrees.append("\n".join(lines))
        source[0] = source[0].replace("\n## ", "\n".join(["", *toctrees, "", "## "]), 1)


class OldAnchors(SphinxTransform):
    """Links reach the anchors that `nmt translate` gives the headings of a translation."""

    default_priority = 500  # MyST resolves the links within a page later than this.

    def apply(self, **_: object) -> None:
        for title in self.document.findall(nodes.title):
            for tag in list(title.findall(nodes.raw)):
                tag.parent.remove(tag)
                if anchor := re.fullmatch(r'<a id="(.+)">', tag.astext()):
                    target = title.parent["ids"][0]
                    self.document.myst_slugs[anchor[1]] = (title.line, target, anchor[1])


def setup(app: Sphinx) -> None:
    app.add_transform(OldAnchors)
    app.connect("source-read", add_navigation)
