"""What a test run has seen. Each xdist worker keeps its own, and sends it to the controller at the end.

Only the controller writes, once it knows which tests passed and that no two of them clash.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import pytest

_KEY = "vyre_golden"
#: Options that leave some of a module's tests out.
_FILTERS = ("keyword", "markexpr", "deselect", "lf", "stepwise", "collectonly", "setuponly", "setupplan")


class Claim(NamedTuple):
    """A test's use of one golden. It is all text, so that it can travel between processes."""

    path: str
    target: str
    text: str
    test: str
    module: str


class Ledger:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.claims: list[Claim] = []
        #: The claims of this process, by their path in lower case.
        self.by_path: dict[str, Claim] = {}
        #: Each collected module's path, and whether none of its tests was left out.
        self.modules: dict[str, bool] = {}
        self.unpassed_tests: set[str] = set()
        self._module_of: dict[str, str] = {}
        self._summary = ""

    def goldens_in(self, home: Path) -> Path:
        """The folder that has one of its own for each test module in `home`."""
        folder = Path(self.config.getini("vyre_golden_dir"))
        # Shared between test folders, it would make one folder's goldens look like another's orphans.
        if folder.is_absolute() or ".." in folder.parts:
            raise pytest.UsageError(f"vyre_golden_dir is {folder}. Fix: name a folder inside each test file's own.")
        return home / folder

    def folder_of(self, module: Path) -> Path:
        return self.goldens_in(module.parent) / module.stem

    def is_filtered(self) -> bool:
        chose_tests = any("::" in argument for argument in self.config.args)
        return chose_tests or any(self.config.getoption(name, None) for name in _FILTERS)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._module_of[item.nodeid] = str(item.path)
        self.modules.setdefault(str(item.path), True)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.modules.update({str(item.path): False for item in items if hasattr(item, "path")})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.unpassed_tests.add(report.nodeid)
            if report.nodeid in self._module_of:
                self.modules[self._module_of[report.nodeid]] = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        claims, modules = getattr(node, "workeroutput", {}).get(_KEY, ((), {}))
        self.claims += (Claim(*claim) for claim in claims)
        self.modules.update({path: is_whole and self.modules.get(path, True) for path, is_whole in modules.items()})

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput[_KEY] = [tuple(claim) for claim in self.claims], self.modules
        elif self.claims and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            from .fixture import conclude

            is_well, self._summary = conclude(self, all_passed=session.exitstatus == pytest.ExitCode.OK)
            if not is_well:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section("vyre golden")
            terminalreporter.line(self._summary)
