import faulthandler
import os
import sys

import pytest
from support import PATIENCE, Pair

os.environ.setdefault("UCX_NET_DEVICES", "lo")


@pytest.fixture(autouse=True)
def watchdog():
    """Ends a run that hangs, even if the interpreter's lock is stuck."""
    faulthandler.dump_traceback_later(5 * PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def pair():
    return Pair()


@pytest.fixture(params=["sm,self,cuda", "tcp,cuda"], ids=["shm", "tcp"])
def any_pair(request):
    return Pair({"UCX_TLS": request.param})


def pytest_unconfigure(config):
    """Prints the totals as Rust's tests do, for `cargo xtask test` to add up."""
    if (reporter := config.pluginmanager.get_plugin("terminalreporter")) is None:
        return
    passed, failed, errors, skipped = (
        len(reporter.stats.get(name, ())) for name in ("passed", "failed", "error", "skipped")
    )
    verdict = "FAILED" if failed + errors else "ok"
    print(f"test result: {verdict}. {passed} passed; {failed + errors} failed; {skipped} ignored;")
