"""No state of the kernel cache, and no change inside numba, costs more than a compilation."""

import os
import platform
import subprocess
import sys

import pytest

KERNEL = """
from hepinfer.numerics.compiled import inner, kernel

@inner
def twice(x):
    return 2 * x

@kernel
def double(x):
    return twice(x)
"""
NEW_NUMBA = "import numba; numba.__version__ = '1.99.0'\n"
# There is room for an index, and none for machine code.
LITTLE_SPACE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"


@pytest.fixture
def compiles(tmp_path):
    """Runs the kernel in a new process, checks its answer, and says whether it was compiled."""
    (tmp_path / "own.py").write_text(KERNEL)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}

    def run(before="", value=21, **variables):
        code = f"{before}import own; print(own.double({value}), len(own.double.stats.cache_hits))"
        done = subprocess.run(
            [sys.executable, "-B", "-c", code],
            cwd=tmp_path,
            env=inherited | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        answer, hits = done.stdout.split()
        assert answer == str(2 * value)
        return hits == "0"

    return run


def entries(folder):
    return set((folder / "__pycache__").iterdir())


def test_a_damaged_entry_is_compiled_again(compiles, tmp_path):
    assert compiles()
    (entry,) = entries(tmp_path)
    whole = entry.read_bytes()
    code = whole.index(b"ELF") + 100 if b"ELF" in whole else len(whole) // 2
    for damaged in (b"", whole[:code] + b"\xff" * 200 + whole[code + 200 :]):
        entry.write_bytes(damaged)
        assert compiles()
    assert not compiles()


def test_a_new_kernel_can_call_one_from_the_cache(compiles, tmp_path):
    assert compiles()
    (tmp_path / "outer.py").write_text(
        "from hepinfer.numerics.compiled import kernel\nfrom own import double\n"
        "@kernel\ndef quadruple(x):\n    return double(double(x))\n"
    )
    for _ in range(2):
        assert not compiles("import outer; assert outer.quadruple(3) == 12\n")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_code_for_another_processor_is_never_loaded(compiles, tmp_path):
    other = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
    assert compiles(**other)
    (theirs,) = entries(tmp_path)
    assert compiles()
    (ours,) = entries(tmp_path) - {theirs}
    assert not compiles(**other)
    ours.write_bytes(theirs.read_bytes())
    assert compiles()


@pytest.mark.skipif(sys.platform != "linux", reason="uses rlimits")
def test_a_failed_write_after_an_upgrade_leaves_no_old_code_in_use(compiles):
    assert compiles(value=1.25)
    assert compiles(NEW_NUMBA + LITTLE_SPACE)
    assert compiles(NEW_NUMBA)
    assert not compiles(NEW_NUMBA)
    assert not compiles(value=1.25)


@pytest.mark.parametrize(
    "change",
    [
        "from numba.core import caching, ccallback, cpu\n"
        "del caching.FunctionCache, cpu.CPUTargetOptions.__mro__[1]._nrt\n",
        "from numba.core import caching, compiler\n"
        "del caching.Cache._load_overload, caching.Cache._save_overload\n"
        "old = compiler.Compiler.__init__\n"
        "compiler.Compiler.__init__ = lambda self, *given: old(self, *given)\n",
    ],
    ids=["names removed", "methods changed"],
)
def test_kernels_run_when_numbas_internals_have_changed(compiles, change):
    assert compiles(change)
