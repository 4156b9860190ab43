"""Settings for the API reference. Build it with `sphinx-build -W docs/reference build/reference`."""

import re
from importlib.metadata import version as installed_version

from sphinx.application import Sphinx

project = "jaxtest"
release = installed_version("jaxtest")
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_typehints = "none"  # the docstrings give shapes, which say more than the types do
napoleon_numpy_docstring = False
napoleon_use_ivar = True  # or a field that is listed under Attributes is described twice
toc_object_entries_show_parents = "hide"
html_show_copyright = False

CODE_OR_MARKUP = re.compile(r"(`+[^`]*`+)|([|*])")
BEFORE_NAPOLEON = 400  # Sphinx calls handlers in ascending order of priority, and Napoleon's is 500


def escape_formulas(app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Keep the bars and stars of formulas, as in |A| and K*, from being read as markup. Code is left as it is."""
    paragraphs = "\n".join(lines).split("\n\n")
    escaped = []
    for paragraph in paragraphs:
        prose, prompt, example = paragraph.partition(">>>")
        escaped.append(CODE_OR_MARKUP.sub(lambda found: found[1] or "\\" + found[2], prose) + prompt + example)
    lines[:] = "\n\n".join(escaped).split("\n")


def leave_results_untyped(app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Napoleon takes whatever comes before a colon in the first line of Returns for a type, so give it an empty one."""
    for index, line in enumerate(lines[:-1]):
        if line in ("Returns:", "Yields:"):
            lines[index + 1] = "    : " + lines[index + 1].lstrip()


def skip_bare_fields(app: Sphinx, kind: str, name: str, value: object, skip: bool, options: object) -> bool | None:
    """Leave out the fields of named tuples, whose only docstring is Python's own."""
    return True if (value.__doc__ or "").startswith("Alias for field number") else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", escape_formulas, priority=BEFORE_NAPOLEON)
    app.connect("autodoc-process-docstring", leave_results_untyped, priority=BEFORE_NAPOLEON)
    app.connect("autodoc-skip-member", skip_bare_fields)
