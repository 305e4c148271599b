"""Optimisers as functions over trees of arrays. Their options and results are those of `torch.optim`."""

from devicerules.optim._adam import adam, adamw
from devicerules.optim._clipping import clip_by_global_norm
from devicerules.optim._sgd import sgd

__all__ = ["adam", "adamw", "clip_by_global_norm", "sgd"]

for _name in __all__:
    globals()[_name].__module__ = __name__
