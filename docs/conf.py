"""Sphinx's settings. The site is built from the repository's root, so that links are the same as on its pages."""

project = "Driftwell"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/README.md"]
myst_heading_anchors = 4
default_role = "literal"
autodoc_member_order = "bysource"
suppress_warnings = ["misc.highlighting_failure"]  # of JSON with an ellipsis in it
html_theme = "furo"
html_title = "Driftwell"
