"""What is optional is imported late, and names its install command when it is missing."""

import pytest

from support import run_python


@pytest.mark.parametrize(
    ("modules", "use", "commands"),
    [
        (["cupy"], "dr.to_device(1.0, 'cuda')", ['pip install "cupy-cuda13x[ctk]"', '".[cuda12]"']),
        (["mlx"], "dr.to_device(1.0, 'mlx')", ['pip install ".[mlx]"']),
        (["dask", "distributed"], "dr.distributed.value_and_grad(max, [1])", ['pip install ".[dask]"']),
        (["onnx"], "dr.export(abs, 1.0, path='f.onnx')", ['pip install ".[onnx]"']),
        (
            ["coremltools"],
            "dr.export(abs, 1.0, path='f.mlpackage')",
            ["pip install coremltools", '".[coreml]"'],
        ),
    ],
)
def test_a_missing_extra(modules, use, commands):
    message = run_python(f"""
        import sys
        sys.modules.update(dict.fromkeys({modules}))
        import devicerules as dr
        try:
            {use}
        except ImportError as error:
            assert isinstance(error, dr.Error)
            print(error)
    """)
    assert all(command in message for command in commands), message


def test_dask_is_not_imported_before_it_is_used():
    assert not run_python("""
        import sys, devicerules as dr
        assert "devicerules.distributed" not in sys.modules
        dr.distributed.value_and_grad
        print(*{"dask", "distributed"} & set(sys.modules))
    """)
