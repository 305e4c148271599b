#!/usr/bin/env python3
"""examples/distilgpt2.py beside Hugging Face's model in PyTorch: agreement, then time and peak memory.

It needs `pip install transformers`. Each engine trains in a process of its own.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

ROOT, STEPS = Path(__file__).parents[1], 10
sys.path.insert(0, str(ROOT / "examples"))

import devicerules as dr  # noqa: E402
import distilgpt2 as example  # noqa: E402


def batches(tokenizer: Any) -> np.ndarray:
    return example.excerpts(tokenizer, ROOT / "LICENSE", STEPS)


def their_model() -> tuple[Any, Any]:
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(
        example.MODEL, use_kernels=False
    )  # without dropout, as in the example

    def loss(tokens: np.ndarray) -> Any:
        given = torch.tensor(tokens)
        scores = model(given[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(scores.flatten(0, 1), given[:, 1:].flatten())

    return model, loss


def compare() -> np.ndarray:
    (params, tokenizer), (model, loss) = example.published(), their_model()
    tokens = batches(tokenizer)
    value, gradients = dr.compile(dr.value_and_grad(example.loss))(params, tokens[0])
    model.double()  # in float32, PyTorch's own rounding would be most of the difference
    (expected := loss(tokens[0])).backward()
    theirs = {name: x.grad.numpy() for name, x in model.transformer.named_parameters()}
    errors = [np.linalg.norm(gradients[name] - x) / np.linalg.norm(x) for name, x in theirs.items()]
    print(f"Loss {value:.6f}, and in PyTorch {expected.item():.6f}")
    print(f"The worst of {len(errors)} gradients differs by {max(errors):.1e} of its norm")
    assert gradients.keys() == theirs.keys() and max(errors) < 1e-4
    return tokens


def by_torch(tokens: np.ndarray) -> list[float]:
    import torch

    (model, loss), losses = their_model(), []
    optimiser = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    for batch in tokens:
        optimiser.zero_grad()
        (value := loss(batch)).backward()
        optimiser.step()
        losses.append(value.item())
    return losses


def by_devicerules(tokens: np.ndarray) -> list[float]:
    return example.fine_tune(example.published()[0], tokens)


def measure(train: Any, tokens: np.ndarray) -> None:
    start, losses = time.perf_counter(), train(tokens)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.perf_counter() - start
    print(f"{train.__name__}: last loss {losses[-1]:.4f}, {seconds:.1f} s with loading, {peak / 1e6:.0f} MB")


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    tokens = apart(compare)
    for train in (by_torch, by_devicerules):
        apart(measure, train, tokens)
