from benchmarks.engines import ENGINES
from benchmarks.suite import SUITES, get_suite


def pytest_addoption(parser):
    parser.addoption("--engine", action="append", choices=ENGINES, help="repeatable (default: nestjit and numpy)")
    parser.addoption("--suite", default="core", help=f"one of {', '.join(SUITES)}, or a seed for random sizes")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        metafunc.parametrize("engine", metafunc.config.getoption("engine") or ["nestjit", "numpy"])
        metafunc.parametrize("program", get_suite(metafunc.config.getoption("suite")), ids=lambda program: program.name)
