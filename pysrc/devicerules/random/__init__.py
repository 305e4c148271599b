"""Random numbers that follow from a key alone, with the same bits on every device, eager or compiled."""

from devicerules.random._choices import bernoulli, categorical, permutation, randint
from devicerules.random._keys import fold_in, key, split
from devicerules.random._reals import normal, uniform

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
