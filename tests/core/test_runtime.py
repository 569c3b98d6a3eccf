"""The kernel cache, and the limits that a machine sets."""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import sclayout as scl
from sclayout.core.runtime import blas, cgroups, memory, workers
from tests.helpers import refused
from tests.test_process import POINTS, on_linux, run_python

PROBE = """
import sclayout
from sclayout.core.neighbors.scan import scan
print(sclayout.core.project([[0.1]], [[0], [1]], [[5, 5], [9, 9]], knn=1), len(scan.stats.cache_hits))
"""
COMPILED, LOADED = "[[5. 5.]] 0", "[[5. 5.]] 1"


@on_linux
def test_the_cache_survives_a_full_disk_damage_and_an_upgrade(tmp_path):
    package, cache = tmp_path / "sclayout", tmp_path / "cache"
    shutil.copytree(Path(scl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))

    def run(setup=""):
        return run_python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{setup}{PROBE}", NUMBA_CACHE_DIR=cache)

    full = "sys.dont_write_bytecode = True; import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    assert run(full) == COMPILED
    assert not [path for path in cache.rglob("*") if path.is_file()]
    assert [run(), run()] == [COMPILED, LOADED]
    for path in cache.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:-100])
    assert run() == COMPILED
    with (package / "core/runtime/lanes.py").open("a") as source:
        source.write("# a later release\n")
    assert run() == COMPILED


GROUPS = {
    "0::/slurm/job/step": {
        "slurm/job/memory.max": "3000000000",
        "slurm/job/memory.stat": "anon 1000000000\nfile 1900000000",
        "slurm/job/step/memory.max": "max",
        "slurm/job/cpu.max": "50000 100000",
        "slurm/cpu.max": "max 100000",
    },
    "5:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job": {
        "memory/slurm/job/memory.limit_in_bytes": "3000000000",
        "memory/slurm/job/memory.stat": "total_rss 1000000000",
        "cpu,cpuacct/slurm/cpu.cfs_quota_us": "100000",
        "cpu,cpuacct/slurm/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("membership", GROUPS, ids=["version 2", "version 1"])
def test_the_limits_of_nested_groups_hold(membership, tmp_path, monkeypatch):
    for name, content in {**GROUPS[membership], "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "own")
    assert cgroups.free_bytes(0) == 2e9
    with refused("needs about 2.5 GB"):
        memory.require_memory(2.5e9, "Work", "")
    with workers.start_workers(None) as started:
        assert started.count == 1


@pytest.mark.parametrize("on_macos", [True, False])
def test_macos_is_judged_by_its_whole_memory(on_macos, monkeypatch):
    machine = psutil.virtual_memory()._replace(total=16e9, available=1e8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(psutil, "MACOS", on_macos)
    assert (memory._free_bytes() > 2e8) == on_macos


def test_threadpoolctl_need_not_have_its_newer_names(monkeypatch):
    expected = scl.core.umap_layout(POINTS)
    for library in blas._libraries(per_thread=False):
        monkeypatch.setattr(library, "clear_controlling_thread", None, raising=False)
    monkeypatch.delattr(sys.modules["threadpoolctl"], "OpenBLASController")
    np.testing.assert_array_equal(scl.core.umap_layout(POINTS), expected)


@pytest.mark.parametrize("count", [1, 2])
def test_the_first_piece_to_fail_names_the_error(count):
    def task(rows):
        if rows.start >= 3:
            time.sleep(0.02 * (rows.start == 3))
            raise IndexError(f"piece {rows.start}")

    with workers.start_workers(count) as started, pytest.raises(IndexError, match="piece 3"):
        started.over(task, 50, 1)
