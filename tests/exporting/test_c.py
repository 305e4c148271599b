"""The exported C as a C program meets it: under the sanitizers, with other compilers, and with bad input."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import devicerules as dr
import devicerules.numpy as xp
from exporting.runtimes import STRICT, C, RunError, assert_same, require
from support import normal

COMPILERS = [x for x in ("cc", "clang") if shutil.which(x)]
WEIGHTS = normal(3, 40, dtype="f")


@pytest.fixture(autouse=True)
def _compiler():
    require("c")


def loss(x, index):
    h = xp.tanh(x @ WEIGHTS)
    alpha = dr.segment_softmax(h[index], index[::-1], size=len(x))
    last, _ = dr.scan(lambda s, row: (xp.exp(-s * s) + row, None), xp.zeros(40, h.dtype), h[5:][::-1])
    return xp.sum(xp.log(1 + alpha**2)) + xp.sum(last) + xp.sum(xp.sort(x[:, 0]) * xp.cumsum(x[:, 1]))


def awkward(x, index):
    whole = (x * 1e30).astype(np.int32)
    wrapped = whole * whole - abs(whole) + (whole << 31) // -1 + (x / 0).astype(np.int64) % index.sum()
    return *dr.value_and_grad(loss)(x, index), wrapped, x.astype(np.float16) * 2


DRIVER = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include "my-model.h"

static int run(int64_t n, int64_t m, int64_t last, int show) {
  size_t bytes;
  int64_t shape[2];
  assert(my_model_workspace_bytes(n, m, &bytes) == MY_MODEL_OK);
  assert(my_model_output_shape(n, m, 1, shape) == MY_MODEL_OK && shape[0] == n && shape[1] == 3);
  char *workspace = malloc(bytes + 1);
  float *x = n ? malloc(12 * n) : NULL, *gradient = n ? malloc(12 * n) : NULL, value;
  int64_t *index = m ? malloc(8 * m) : NULL, *wrapped = n ? malloc(24 * n) : NULL;
  uint16_t *half = n ? malloc(6 * n) : NULL;
  for (int k = 0; k < 3 * n; ++k) x[k] = (float)(k * 37 % 101 - 50) / 32;
  for (int k = 0; k < m; ++k) index[k] = k == m - 1 ? last : k * 7 % n;
#define CALL(n, x, memory, size) my_model_call(n, m, x, index, &value, gradient, wrapped, half, memory, size)
  assert(CALL(n, x, workspace, bytes - 1) == MY_MODEL_BAD_WORKSPACE);
  assert(CALL(n, x, NULL, bytes) == MY_MODEL_BAD_WORKSPACE);
  assert(CALL(-1, x, workspace, bytes) == MY_MODEL_BAD_SIZE);
  assert(CALL(INT64_MAX, x, workspace, bytes) == MY_MODEL_BAD_SIZE);
  assert(!n || CALL(n, NULL, workspace, bytes) == MY_MODEL_BAD_POINTER);
  const int status = CALL(n, x, workspace + 1, bytes);
  for (int k = 0; show && k < 3 * n; ++k) printf("%.9g\n", (double)gradient[k]);
  free(workspace), free(x), free(gradient), free(index), free(wrapped), free(half);
  return status;
}

int main(void) {
  assert(run(0, 0, 0, 0) == MY_MODEL_OK && run(1, 0, 0, 0) == MY_MODEL_OK && run(2, 1, -2, 0) == MY_MODEL_OK);
  assert(run(9, 4, 9, 0) == MY_MODEL_BAD_INDEX && run(9, 4, INT64_MIN, 0) == MY_MODEL_BAD_INDEX);
  assert(run(0, 1, 0, 0) == MY_MODEL_BAD_INDEX && run(9, 40, INT64_MAX, 0) == MY_MODEL_BAD_INDEX);
  return run(31, 50, 3, 1);
}
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "my-model.c"
    dr.export(awkward, normal(4, 3, dtype="f"), np.arange(4), path=path, dynamic=({0: "n"}, {0: "m"}))
    return path


@pytest.mark.parametrize("compiler", COMPILERS)
def test_it_runs_clean_under_the_sanitizers(source, compiler, tmp_path):
    (tmp_path / "main.c").write_text(DRIVER)
    flags = [
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        *STRICT,
        "-DONE_WIDTH",
    ]
    build = [compiler, *flags, "-I", source.parent, source, "main.c", "-o", "main", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], check=True, stdout=subprocess.PIPE, text=True).stdout
    x, index = (np.arange(93).reshape(31, 3) * 37 % 101 - 50) / 32, np.append(np.arange(49) * 7 % 31, 3)
    found = np.array(printed.split(), float).reshape(31, 3)
    np.testing.assert_allclose(found, dr.grad(loss)(x, index), rtol=1e-3, atol=1e-3)


def test_it_has_no_state_and_needs_only_the_c_library(source, tmp_path):
    subprocess.run(["cc", "-c", "-DONE_WIDTH", source, "-o", tmp_path / "model.o"], check=True)
    listing = subprocess.run(
        ["nm", tmp_path / "model.o"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    symbols = [(kind, name.lstrip("_")) for kind, name in re.findall(r"(\w) (\S+)$", listing, re.MULTILINE)]
    assert not [name for kind, name in symbols if kind in "bBdDC"]
    assert {name for kind, name in symbols if kind == "T"} == {
        f"my_model_{x}" for x in ("call", "output_shape", "workspace_bytes")
    }
    assert not [name for kind, name in symbols if kind == "U" and re.search("alloc|print|Py", name)]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_optimised_for_this_processor(compiler, dtype, tmp_path):
    def f(a, b):
        y = xp.exp(a) * 1.1 + 0.3
        return (
            a @ b,
            (b.T @ a.T)[None] @ xp.stack([a, a]),
            xp.sum(y == y.max(1, keepdims=True)),
            xp.log(y).sum(0),
        )

    path, dynamic = tmp_path / "f.c", ({0: "rows", 1: "depth"}, {0: "depth", 1: "columns"})
    dr.export(f, normal(2, 2, dtype=dtype), normal(2, 2, dtype=dtype), path=path, dynamic=dynamic)
    run = C(path, (compiler, "-O2", *STRICT[1:]))
    for rows, depth, columns in [(1, 1, 1), (7, 300, 65), (130, 16, 32), (0, 3, 2)]:
        assert_same(run, f, normal(rows, depth, dtype=dtype), normal(depth, columns, seed=1, dtype=dtype))
    with pytest.raises(RunError):
        run(np.ones((2, 0), dtype), np.ones((0, 2), dtype))


def test_the_header_serves_cpp(source):
    if not shutil.which("c++"):
        pytest.skip("there is no c++ on the PATH")
    subprocess.run(["c++", "-fsyntax-only", "-x", "c++", source.with_suffix(".h")], check=True)


def test_float16_is_rounded_as_in_numpy(tmp_path):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    singles = np.concatenate([halves.astype("f") * np.float32(1 + k * 2.0**-12) for k in (-2, -1, 0, 1, 2)])
    path = tmp_path / "f.c"
    dr.export(lambda x, y: (x.astype("f"), y.astype("e")), halves, singles, path=path)
    wide, narrow = C(path)(halves, singles)
    np.testing.assert_array_equal(wide, halves.astype("f"))
    np.testing.assert_array_equal(narrow, singles.astype("e"))
