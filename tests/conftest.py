import functools
import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

LOOPBACK = "http://127.0.0.1:9"
os.environ.pop("WANDB_API_KEY", None)
os.environ.update(
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
    NETRC=os.devnull,
    WANDB_ERROR_REPORTING="false",
    WANDB_BASE_URL=LOOPBACK,
    WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL=LOOPBACK,
)
settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.disable()  # the imports make a million lasting objects, which every full collection would walk again


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaks


@pytest.fixture(scope="session", autouse=True)
def hydra_remembers_its_configs():
    from quick_hydra import remember_configs

    with pytest.MonkeyPatch.context() as patch:
        remember_configs(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power. Nor does any install a callback, which each Trainer would look for in every package."""
    from lightning_fabric.utilities import registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "entry_points", functools.cache(registry.entry_points))
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MLRL_TEST_DATA"):
        pytest.skip("MLRL_TEST_DATA is not set")
    return Path(os.environ["MLRL_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def planted_file(tmp_path_factory):
    from helpers import planted_table

    path = tmp_path_factory.mktemp("planted-folder") / "planted-file.csv"
    planted_table().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def trained(planted_file, tmp_path_factory):
    """The run of a small model on the planted table, made when first asked for."""
    from helpers import quick, table_overrides

    from mlrl import api

    runs = {}

    def run(model="mlrl"):
        if model not in runs:
            runs[model] = api.train(*table_overrides(planted_file), *quick(model), out=tmp_path_factory.mktemp(model))
        return runs[model]

    return run


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    from example_study import Study
    from helpers import without_figures

    with pytest.MonkeyPatch.context() as patch:
        without_figures(patch)
        return Study(tmp_path_factory.mktemp("study"))


@pytest.fixture(autouse=True)
def figures_only_where_they_matter(request, monkeypatch):
    """Drawing the report of every run would take a quarter of the tests' time."""
    if not request.node.get_closest_marker("draws_figures"):
        from helpers import without_figures

        without_figures(monkeypatch)


@pytest.fixture(autouse=True)
def no_plugin_outlives_its_test():
    yield
    from hydra.core.config_store import ConfigStore

    from mlrl import plugins, registry

    for group in (registry.MODELS, registry.TASKS, registry.SOURCES):
        for name in group.from_plugins():
            del group.entries[name]
            ConfigStore.instance().repo.get(group.group, {}).pop(f"{name}.yaml", None)
    while plugins._loaded:
        name, (path, _) = plugins._loaded.popitem()
        del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(path.parent)]


@pytest.fixture
def mlrl(capsys):
    """Run a command in this process, and return what it printed. With `fails`, it must end in a clear error."""
    from mlrl import cli

    def run(*arguments, fails=False):
        capsys.readouterr()
        if not fails:
            cli.main(list(map(str, arguments)))
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as stopped:
            cli.main(list(map(str, arguments)))
        error = capsys.readouterr().err
        assert stopped.value.code not in (0, None)
        assert "Traceback" not in error
        return error

    return run


@pytest.fixture(scope="session")
def cases():
    if not os.environ.get("MLRL_TEST_CASES"):
        pytest.skip("MLRL_TEST_CASES is not set")
    return Path(os.environ["MLRL_TEST_CASES"]).resolve()


@pytest.fixture
def hospital(cases):
    """A generated hospital's table of five years, as text."""
    import pandas as pd

    return pd.read_csv(cases / "hospital.csv.gz", dtype=str)
