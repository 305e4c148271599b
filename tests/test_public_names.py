"""The public names and signatures are a promise. A new one is added to public_names.txt; none is changed.

`python tests/test_public_names.py` prints the present list.
"""

import inspect
import pickle
import re
from pathlib import Path
from types import ModuleType

import numpy as np

import devicerules as dr


def public(module=dr, prefix="dr"):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{prefix}.{name}", value
        if isinstance(value, ModuleType):
            yield from public(value, f"{prefix}.{name}")


def described(name, value):
    if not inspect.isfunction(value):
        return name
    signature = inspect.signature(value)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def listing():
    return sorted(described(*pair) for pair in public())


def test_names_and_signatures_are_the_promised_ones():
    assert listing() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


def test_a_pickle_names_only_public_modules():
    stored = pickle.dumps(dr.compile(dr.vmap(dr.grad(dr.numpy.sum))), protocol=0).decode()
    assert set(re.findall(r"cdevicerules\S*", stored)) == {"cdevicerules", "cdevicerules.numpy"}


def test_every_public_name_has_a_docstring():
    ours = [(name, value) for name, value in public() if value is not getattr(np, name.split(".")[-1], ...)]
    assert [name for name, value in ours if not value.__doc__] == []


def test_the_api_page_has_every_top_level_name_with_its_signature():
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    for name in dr.__all__:
        assert f"`{described(name, getattr(dr, name))}`".replace("'", '"') in page


if __name__ == "__main__":
    print("\n".join(listing()))
