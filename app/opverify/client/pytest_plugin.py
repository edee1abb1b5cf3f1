"""Options for `opverify.check`, and a summary of what its passing sweeps could not rule out."""

from __future__ import annotations  # older versions of pytest lack some of these types

import pytest

from opverify.client import session

_OPTIONS = {
    "seed": (int, "the seed of every opverify.check"),
    "max_cases": (int, "the budget of every opverify.check"),
    "failures_dir": (str, "where case files and scripts of failures go (default: .opverify)"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opverify")
    for name, (kind, meaning) in _OPTIONS.items():
        group.addoption(f"--opverify-{name.replace('_', '-')}", type=kind, help=meaning)


def pytest_configure(config: pytest.Config) -> None:
    given = {name: config.getoption(f"opverify_{name}") for name in _OPTIONS}
    before = session.overrides, session.outcomes
    session.overrides = {name: value for name, value in given.items() if value is not None}
    session.outcomes = []

    def restore() -> None:
        session.overrides, session.outcomes = before

    config.add_cleanup(restore)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> None:
    """Properties reach JUnit XML, and come back from pytest-xdist's workers."""
    while session.outcomes:
        item.user_properties.append(session.outcomes.pop(0))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    wanted = ("opverify_caveat", "opverify") if terminalreporter.verbosity > 0 else ("opverify_caveat",)
    lines = [
        f"{report.nodeid}: {text}"
        for report in terminalreporter.stats.get("passed", [])
        for name, text in report.user_properties
        if name in wanted
    ]
    if lines:
        terminalreporter.section("opverify")
        for line in lines:
            terminalreporter.line(line)
