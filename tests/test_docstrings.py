import inspect
import re

import pytest

import rcjax


def public_functions():
    """By name, with the public modules' functions and the public classes' methods."""
    found = {name: getattr(rcjax, name) for name in rcjax.__all__}
    for name, owner in list(found.items()):
        if inspect.ismodule(owner) or inspect.isclass(owner):
            members = getattr(owner, "__all__", [x for x in vars(owner) if not x.startswith("_")])
            found |= {f"{name}.{member}": getattr(owner, member) for member in members}
    return {name: value for name, value in found.items() if inspect.isroutine(value)}


FUNCTIONS = public_functions()


def test_every_kind_of_public_function_is_found():
    assert {"load", "warp", "plots.curve", "Predictor.embed", "Affine.rotation"} <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_explains_each_argument_and_no_other(name):
    section = re.search(r"^Args:\n((?:  .*\n?)+)", inspect.getdoc(FUNCTIONS[name]), re.MULTILINE)
    entries = re.findall(r"^  \**(\w[\w, ]*):", section[1], re.MULTILINE) if section else []
    explained = {argument for entry in entries for argument in entry.split(", ")}
    assert explained == set(inspect.signature(FUNCTIONS[name]).parameters) - {"self"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_says_what_is_returned(name):
    returns = inspect.signature(FUNCTIONS[name]).return_annotation
    assert returns is None or "Returns" in inspect.getdoc(FUNCTIONS[name])
