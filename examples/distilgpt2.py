"""Fine-tunes distilgpt2, from its published weights, on a text file. The first run downloads 350 MB."""

from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer
from tqdm import trange

import common
import devicerules as dr
import devicerules.numpy as xp
from devicerules import nn

Params = dict[str, Any]
MODEL, HEADS, BATCH, LENGTH = "distilbert/distilgpt2", 12, 4, 128


def published() -> tuple[Params, Tokenizer]:
    weights, words = (hf_hub_download(MODEL, name) for name in ("model.safetensors", "tokenizer.json"))
    with safe_open(weights, "np") as file:
        names = [name for name in file.offset_keys() if not name.endswith(".attn.bias")]  # a stored mask
        params = {name.removeprefix("transformer."): file.get_tensor(name) for name in names}
    return params, Tokenizer.from_file(words)


def logits(p: Params, tokens: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def normed(name: str, x: Any) -> Any:
        return nn.layer_norm(x, x.shape[-1], p[f"{name}.weight"], p[f"{name}.bias"])

    x = nn.embedding(tokens, p["wte.weight"]) + p["wpe.weight"][: tokens.shape[1]]
    for block in [f"h.{n}" for n in range(sum(name.endswith("ln_1.weight") for name in p))]:
        heads = linear(f"{block}.attn.c_attn", normed(f"{block}.ln_1", x)).reshape(
            *tokens.shape, 3, HEADS, -1
        )
        seen = nn.scaled_dot_product_attention(*heads.transpose(2, 0, 3, 1, 4), is_causal=True)
        x = x + linear(f"{block}.attn.c_proj", xp.swapaxes(seen, 1, 2).reshape(x.shape))
        hidden = nn.gelu(linear(f"{block}.mlp.c_fc", normed(f"{block}.ln_2", x)), approximate="tanh")
        x = x + linear(f"{block}.mlp.c_proj", hidden)
    return normed("ln_f", x) @ p["wte.weight"].T


def loss(p: Params, tokens: Any) -> Any:
    """That of predicting each token from those before it."""
    scores = logits(p, tokens[:, :-1])
    return nn.cross_entropy(scores.reshape(-1, scores.shape[-1]), tokens[:, 1:].reshape(-1))


def fine_tune(params: Params, batches: Any, rate: float = 5e-5) -> list[float]:
    """Change `params` in place, and return each step's loss."""
    optimiser = dr.optim.adamw(rate)

    @dr.compile
    def step(params: Params, state: Any, tokens: Any) -> Any:
        value, gradients = dr.value_and_grad(loss)(params, tokens)
        # Writing into the arguments spares a second copy of the model and of the optimiser's state.
        for old, new in zip((params, state), optimiser.step(params, gradients, state)):
            for name in old:
                old[name][...] = new[name]
        return value

    state, losses = optimiser.init(params), []
    for k in (progress := trange(len(batches))):
        losses.append(float(dr.to_device(step(params, state, batches[k]), "cpu")))
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def excerpts(tokenizer: Tokenizer, text: Path, steps: int) -> np.ndarray:
    tokens = np.array(tokenizer.encode(text.read_text("utf-8-sig")).ids)
    if len(tokens) <= LENGTH:
        raise SystemExit(f"{text} has {len(tokens)} tokens, but training needs more than {LENGTH}.")
    starts = np.random.default_rng(0).integers(len(tokens) - LENGTH, size=(steps, BATCH, 1))
    return tokens[starts + np.arange(LENGTH + 1)]


def continued(params: Params, tokenizer: Tokenizer, prompt: str, count: int) -> str:
    like, tokens = params["wte.weight"], tokenizer.encode(prompt).ids
    for key in dr.random.split(dr.random.key(0, like=like), count):
        scores = logits(params, xp.array([tokens], like=like))[0, -1]
        tokens.append(int(dr.to_device(dr.random.categorical(key, scores / 0.7), "cpu")))
    return tokenizer.decode(tokens)


def main(steps: int, device: str, text: Path, prompt: str) -> None:
    params, tokenizer = published()
    params, batches = dr.to_device((params, excerpts(tokenizer, text, steps)), device)
    losses = fine_tune(params, batches)
    print(f"The loss fell from {losses[0]:.2f} to {np.mean(losses[-5:]):.2f}")
    print(continued(params, tokenizer, prompt, 40))


if __name__ == "__main__":
    parser = common.parser(__doc__, steps=40)
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "docs/conventions.md")
    parser.add_argument("--prompt", default="A gradient")
    main(**vars(parser.parse_args()))
