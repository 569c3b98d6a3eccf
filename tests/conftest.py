import os
from pathlib import Path

import pytest

import sclayout as scl
from tests.helpers import publish, simulate_counts


@pytest.fixture(scope="session")
def data_folder():
    if "SCLAYOUT_DATA" not in os.environ:
        pytest.skip("SCLAYOUT_DATA does not name a folder of real data sets")
    return Path(os.environ["SCLAYOUT_DATA"]).resolve()


@pytest.fixture(scope="session")
def _atlas():
    return publish(simulate_counts(1000, seed=1))


@pytest.fixture
def atlas(_atlas):
    return _atlas.copy()


@pytest.fixture(scope="session")
def reference(_atlas):
    return scl.Reference.from_anndata(_atlas, labels="type")


@pytest.fixture
def query():
    return simulate_counts(400, seed=2)
