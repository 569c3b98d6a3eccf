"""Shared by the tests and the docstring examples."""

import os

import matplotlib
import pytest
import scanpy as sc
from hypothesis import HealthCheck, settings

import sclayout as scl

matplotlib.use("Agg")
settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
if os.environ.get("SCLAYOUT_SCANPY_PREVIEW"):
    sc.settings.preset = sc.Preset.ScanpyV2Preview


@pytest.fixture(autouse=True)
def _examples_and_figures(doctest_namespace, tmp_path):
    import matplotlib.pyplot as plt

    doctest_namespace.update(sc=sc, scl=scl, folder=tmp_path)
    yield
    plt.close("all")
