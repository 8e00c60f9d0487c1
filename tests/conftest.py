import pytest
from hypothesis import settings

from autotune import pipeline
from autotune.analysis.options import FitOptions
from autotune.errors import PastLimitError
from autotune.fit import tables
from autotune.fit.tables import fit
from autotune.ops.route_spec import RouteSpec
from autotune.storage import table_file
from tests import card, made_up, schema

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--card", help=card.__doc__)


@pytest.fixture(autouse=True, scope="session")
def another_card(request):
    with pytest.MonkeyPatch.context() as patch:
        if asked := request.config.getoption("--card"):
            card.stand_in(asked, patch)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that calls a route directly has no way round a card that is too small."""
    try:
        return (yield)
    except PastLimitError as error:
        if not item.config.getoption("--card"):
            raise
        pytest.skip(str(error))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def own_directories(request, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if request.node.get_closest_marker("gpu"):  # the tests of one run share their builds
        base = tmp_path_factory.getbasetemp()
        builds = (base.parent if hasattr(request.config, "workerinput") else base) / "builds"
        builds.mkdir(exist_ok=True)
        (tmp_path / "cache/linalg-autotune").mkdir(parents=True)
        (tmp_path / "cache/linalg-autotune/builds").symlink_to(builds)


@pytest.fixture(autouse=True, scope="session")
def every_fitted_table_meets_the_schema():
    """`commands.autotune` does the same for other processes."""
    fit_kinds = tables._fit_kinds

    def checked(*arguments):
        result = fit_kinds(*arguments)
        for table in result.tables.values():
            schema.check(table_file.encode(table))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_fit_kinds", checked)
        yield


@pytest.fixture(scope="session")
def wide_fit(tmp_path_factory):
    """Of a sweep of the made-up machine over ops that have nrhs or a factor."""
    run = made_up.sweep(
        tmp_path_factory.mktemp("wide"), ops=made_up.WIDE_OPS, dtypes=("float32",), budget_s=400
    )
    return fit(run, FitOptions())


@pytest.fixture(scope="session")
def simulated_run(tmp_path_factory):
    """A default sweep of the made-up machine."""
    return made_up.sweep(tmp_path_factory.mktemp("simulated"))


@pytest.fixture(scope="session")
def simulated_fit(simulated_run):
    return fit(simulated_run, FitOptions())


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    """A whole run folder, from a short sweep of the made-up machine."""
    folder = tmp_path_factory.mktemp("small")
    made_up.sweep(folder, budget_s=60)
    pipeline.fit_sources([str(folder)], FitOptions(), folder, lambda stage: None)
    return folder


@pytest.fixture(autouse=True)
def only_the_dtypes_that_a_route_takes(request):
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    if (
        isinstance(spec := given.get("spec"), RouteSpec)
        and given.get("dtype", spec.dtypes[0]) not in spec.dtypes
    ):
        pytest.skip("the route does not take this dtype")
