import importlib
import sys

import pytest
from numba.core import config

from acid.arrays import compiled
from acid.io.parquet.pages import payoff
from acid.kernel_cache import _ingredients, is_cached
from acid.kernels.spatial import crowd, simd
from acid.tuning import Tuning, tuned

KERNEL = """
from acid.arrays import compiled
import made_up_helper

@compiled
def kernel(x):
    return made_up_helper.scaled(x)
"""
HELPER = """
from acid.arrays import inlined
FACTOR = {}

@inlined
def scaled(x):
    return x {} FACTOR
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import a kernel afresh, and return its value at 10 and whether it came from the cache."""
    (source := tmp_path / "source").mkdir()
    monkeypatch.syspath_prepend(source)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    (source / "made_up_kernel.py").write_text(KERNEL)

    def run(factor=2, operator="*"):
        (source / "made_up_helper.py").write_text(HELPER.format(factor, operator))
        importlib.invalidate_caches()
        kernel = importlib.import_module("made_up_kernel").kernel
        value = kernel(10)
        del sys.modules["made_up_kernel"], sys.modules["made_up_helper"]
        assert sorted(file.name for file in source.iterdir()) == ["made_up_helper.py", "made_up_kernel.py"]
        return value, bool(kernel.stats.cache_hits)

    return run


def test_an_edit_to_another_file_compiles_the_kernel_again(run):
    assert run() == (20, False)
    assert run() == (20, True)
    assert run(factor=3) == (30, False)
    assert run(operator="+") == (12, False)


def test_the_code_of_an_intrinsic_is_part_of_a_kernels_key(monkeypatch):
    before = list(_ingredients(crowd._search, (), set()))
    monkeypatch.setattr(simd, "_FARTHEST", 0)  # which only an intrinsic uses
    assert list(_ingredients(crowd._search, (), set())) != before


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(run, tmp_path, suffix):
    run()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:20])
    assert [run(), run()] == [(20, False), (20, True)]


def test_kernels_run_where_the_cache_cannot_be_written(run, tmp_path):
    (tmp_path / "cache").write_text("a file, where the directory should be")
    assert [run(), run()] == [(20, False), (20, False)]


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernels_go_with_the_environment_or_else_with_the_user(run, tmp_path, monkeypatch, is_writable):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "environment"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "one user"))
    if not is_writable:
        (tmp_path / "environment").write_text("a file, where the directory should be")
    assert [run(), run()] == [(20, False), (20, True)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    assert run() == (20, is_writable)


def test_page_kernels_are_compiled_only_once_much_has_been_read(tmp_path, monkeypatch):
    def fresh_process():
        kernel = compiled(_double)
        monkeypatch.setattr(payoff, "load_kernels", lambda: kernel(1))
        monkeypatch.setattr(payoff, "_values", 0)
        monkeypatch.setattr(payoff, "_kernels_are_cached", lambda: is_cached(payoff.load_kernels))
        return kernel

    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    with tuned(Tuning(selective_rows=10, values_before_compiling=100)):
        kernel = fresh_process()
        assert not payoff.pays_to_find_pages(60) and not kernel.signatures
        assert payoff.pays_to_find_pages(60) and kernel.signatures
        fresh_process()
        assert payoff.pays_to_find_pages(60) and not payoff.pays_to_find_pages(9)


def _double(x):
    return 2 * x
