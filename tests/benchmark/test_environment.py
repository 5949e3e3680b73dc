"""Tests of the environment that a report records."""

import nestjit
from nestjit.benchmark import environment


def test_version_is_that_of_the_running_code(monkeypatch):
    """The metadata of an editable install keeps the version that was installed."""
    monkeypatch.setattr(environment.metadata, "version", lambda package: "0.0.1")
    assert environment.describe_environment(1)["versions"]["nestjit"] == nestjit.__version__
