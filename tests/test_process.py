"""Imports, threads, forks, Ctrl-C, memory caps and read-only installs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import sclayout as scl
from benchmarks.data import as_anndata, noisy_tree
from sclayout.core.neighbors import clusters
from sclayout.core.runtime import workers
from tests.helpers import LAYOUTS, fingerprint, lay_out, mapped

POINTS = noisy_tree(700)[0]
SMOOTH = {"method": "nystrom", "decay": 2}  # meets every point, off the grid
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or resource limits")


def run_python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_loads_no_heavy_package_and_compiles_nothing():
    code = """
import sys, sclayout
from sclayout.core.neighbors.scan import scan
print([name for name in ("scanpy", "matplotlib", "pynndescent", "sklearn") if name in sys.modules], scan.signatures)
"""
    assert run_python(code) == "[] []"


def test_it_runs_where_no_cache_can_be_written():
    code = """
import tempfile, numba.core.caching, numpy
def unwritable(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = unwritable
import sclayout
print(sclayout.core.project([[0.1]], [[0], [1]], [[5, 5], [9, 9]], knn=1))
"""
    assert run_python(code) == "[[5. 5.]]"


def test_calls_from_threads_agree_and_leave_the_settings_alone(query, reference):
    def settings():
        legacy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return blas, numba.config.THREADING_LAYER, legacy_state, np.geterr()

    calls = [lambda tool=tool: lay_out(tool, POINTS) for tool in LAYOUTS] + [lambda: mapped(query, reference)]
    before, expected = settings(), [fingerprint(call()) for call in calls]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda call: fingerprint(call()), calls * 3)) == expected * 3
    assert settings() == before


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("tool", LAYOUTS)
def test_a_forked_worker_agrees(tool):
    expected = lay_out(tool, POINTS)
    with workers.start_workers(2), multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(lay_out, (tool, POINTS)).get(120), expected)


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_tiles_leaves_the_child_able_to_search():
    clusters._TILING.acquire()
    threading.Timer(0.2, clusters._TILING.release).start()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        placed = pool.apply_async(scl.core.project, (POINTS[:5], POINTS, POINTS[:, :2]), SMOOTH).get(60)
    np.testing.assert_array_equal(placed, scl.core.project(POINTS[:5], POINTS, POINTS[:, :2], **SMOOTH))


@on_linux
@pytest.mark.parametrize(
    ("tool", "endless"), [("umap_lite", {"n_epochs": 3_000_000}), ("phate", {"n_landmarks": None, "t": 9999})]
)
def test_ctrl_c_stops_the_work_and_changes_nothing(tool, endless):
    lay_out(tool, POINTS)
    adata = as_anndata(noisy_tree(5000)[0])
    before, pools = fingerprint(adata), threadpool_info()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start out ignoring it
    threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        lay_out(tool, adata, **endless)
    assert fingerprint(adata) == before
    assert threadpool_info() == pools
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sclayout")]


@on_linux
def test_requests_beyond_a_memory_cap_are_refused():
    code = """
import resource, anndata, numpy, psutil, sclayout as scl
cells = anndata.AnnData(obsm={"X_pca": numpy.random.default_rng(0).random((20_000, 5))}, shape=(20_000, 0))
cap = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
many = {"n_neighbors": 5000}
for call, options in [(scl.tl.phate, {"n_landmarks": None}), (scl.tl.umap_lite, many), (scl.pp.neighbors, many)]:
    try:
        call(cells, **options)
    except ValueError as error:
        print(error)
"""
    assert run_python(code).count("GB of memory") == 3


def test_slow_work_shows_a_bar_in_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(workers, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    scl.core.umap_layout(POINTS)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    scl.core.umap_layout(POINTS)
    assert "Laying out" in capsys.readouterr().err
