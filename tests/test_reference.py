"""Every public function and class documents its arguments and its result, and has an example."""

import doctest
import inspect
import re
import typing
from pathlib import Path

import pytest

import jaxtest as jt

REFERENCE = Path(__file__).parent.parent / "docs" / "reference"
MODULES = [jt, *filter(inspect.ismodule, (getattr(jt, name) for name in jt.__all__))]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name))
}


def section(value, title):
    """The text under a heading of the docstring, or nothing."""
    found = re.search(rf"^{title}:\n((?:    .*\n?|\n)+)", inspect.getdoc(value) or "", re.MULTILINE)
    return found[1] if found else ""


def entries(value, title):
    """The names that a section lists."""
    lines = re.findall(r"^    ([\w*, ]+?)(?: \(.*?\))?:", section(value, title), re.MULTILINE)
    return {name.strip("* ") for line in lines if not line.startswith(" ") for name in line.split(",")}


def parameters(value):
    """The arguments that a user passes. An enumeration or protocol has none, nor a class that inherits Python's."""
    if inspect.isclass(value):
        constructors = (value.__init__, value.__new__)
        if hasattr(value, "__members__") or typing.is_protocol(value) or not any(map(inspect.isfunction, constructors)):
            return set()
    return {name for name in inspect.signature(value).parameters if not name.startswith("_")}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_has_arguments_result_and_example(name):
    value = PUBLIC[name]
    described = entries(value, "Args")
    if inspect.isclass(value):
        assert parameters(value) <= described | entries(value, "Attributes")
    else:
        assert parameters(value) == described
        returns_nothing = inspect.signature(value).return_annotation is None
        assert returns_nothing or section(value, "Returns") or section(value, "Yields")
    assert doctest.DocTestParser().get_examples(inspect.getdoc(value))


def test_every_public_module_has_a_page():
    pages = "".join(page.read_text("utf-8") for page in REFERENCE.glob("*.rst"))
    assert set(re.findall(r"automodule:: (\S+)", pages)) == {module.__name__ for module in MODULES}
