"""The reference suite must fail on kernels with a planted fault, in whatever order threads run."""

import os
import subprocess
from pathlib import Path

import pytest

TESTS = Path(os.environ.get("STOKER_BUILD_DIR", "build")).resolve() / "tests"


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("mutant", "operation"),
    [
        ("cuda_without_barrier", "Attention/fp32"),
        ("cuda_transposed_tile", "Attention/fp32"),
        ("cuda_leaking_records", "Attention/fp32"),
        ("cuda_transposed_weight", "Linear/fp32"),
        ("cuda_unawaited_copies", "Attention/bf16"),
    ],
)
def test_the_suite_catches(mutant, operation, seed):
    result = subprocess.run(
        [TESTS / "bin/cuda_kernels_test", f"--gtest_filter=*.{operation}:*.Rotate/fp32"],
        env={
            **os.environ,
            "STOKER_CUDA_MODULE": str(TESTS / f"lib/{mutant}.so"),
            "STOKER_EMULATOR_SEED": str(seed),
        },
        capture_output=True,
        text=True,
        check=False,
    )
    assert f"[  FAILED  ] Cuda/OpsTest.{operation}" in result.stdout
    assert "not within" in result.stdout
    assert "[       OK ] Cuda/OpsTest.Rotate/fp32" in result.stdout
