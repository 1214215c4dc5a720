"""Gathers what the tests found into the table of docs/vllm-versions.md."""

from collections.abc import Callable

import pytest

_CELL = "cell"


@pytest.fixture
def cell(request: pytest.FixtureRequest) -> Callable[[str, str, str], None]:
    """`cell(row, column, text)` fills a cell of the table. If the test fails, the cell says so instead."""
    return lambda *fields: request.node.user_properties.append((_CELL, fields))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, [])]
    cells = {
        (fields[0], fields[1]): fields[2] if report.passed else "FAILED"
        for report in sorted(reports, key=lambda report: report.start)
        for name, fields in report.user_properties
        if name == _CELL
    }
    if not cells:
        return
    columns = sorted({column for _, column in cells})
    terminalreporter.section("vLLM versions")
    terminalreporter.line(f"| Check | {' | '.join(columns)} |")
    terminalreporter.line("|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for row, _ in cells):
        terminalreporter.line(f"| {row} | {' | '.join(cells.get((row, column), 'not run') for column in columns)} |")
