"""Arithmetic on flexible lengths, against Python's on integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from devicerules_gpu.sizes.dimensions import Cases, Dimensions
from devicerules_gpu.sizes.size import Size, greater, lesser, sized
from devicerules_gpu.sizes.spans import count_of, sliced

SMALL = st.integers(-6, 6)
STEPS = [operator.add, operator.sub, operator.mul, greater, lesser]
FORMULAS = st.recursive(
    st.sampled_from(["m", "n"]) | SMALL,
    lambda inner: (
        st.tuples(st.sampled_from(STEPS), inner, inner)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, SMALL.filter(bool))
    ),
    max_leaves=6,
)
POINTS = [{"m": m, "n": n} for m in (0, 1, 2, 5, 13) for n in (0, 1, 3, 4, 29)]


def lengths():
    dimensions = Dimensions({"m": 7, "n": 9}, Cases(), None)
    return dimensions, {name: sized(dimensions.length(name), dimensions) for name in "mn"}


def computed(formula, values):
    if type(formula) is tuple:
        return formula[0](*[computed(x, values) for x in formula[1:]])
    return values.get(formula, formula)


def at(n, point):
    return n.polynomial.at(point) if type(n) is Size else n


@settings(max_examples=300)
@given(FORMULAS)
def test_a_formula_has_pythons_value_and_no_false_proof(formula):
    dimensions, sizes = lengths()
    found, wanted = computed(formula, sizes), [computed(formula, point) for point in POINTS]
    assert [at(found, point) for point in POINTS] == wanted
    assert not dimensions.requirements
    if type(found) is Size and (sign := dimensions.sign_of(found.polynomial)) is not None:
        assert all((n >= 0) == sign for n in wanted)


@settings(max_examples=300)
@given(st.lists(st.builds(slice, *[st.none() | SMALL] * 2, SMALL.filter(bool)), min_size=1, max_size=2))
def test_slices_are_pythons_at_every_length(items):
    dimensions, sizes = lengths()
    length, spans = sizes["n"], []
    for item in items:
        spans.append(sliced(length, item))
        length = count_of(spans[-1])
    assert not dimensions.requirements
    for n in range(16):
        point, given = {"n": n}, n
        for item, span in zip(items, spans):
            wanted = list(range(given)[item])
            assert [at(span.start, point) + k * span.step for k in range(at(count_of(span), point))] == wanted
            given = len(wanted)
