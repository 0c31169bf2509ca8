"""A program that hangs in native code as it exits."""

import sys
from pathlib import Path

import pytest

from torchrig._interpreter import Interpreter
from torchrig._measure import hung_exits
from torchrig._measure.launcher import TIMED_OUT_CODE, launch
from torchrig._target.observation import Observation

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it uses the C library's on_exit")]
PROGRAM = """
import ctypes, sys
from _torchrig_in_target._target.observe.stopping import stop_program
libc = ctypes.CDLL(None)
libc.on_exit(libc.pause, None)
stop_program() if sys.argv[1] == "stopped" else sys.exit()
"""


@pytest.mark.parametrize(("ending", "timeout_s", "code"), [("stopped", 120, 0), ("by itself", 2, TIMED_OUT_CODE)])
def test_only_a_program_that_has_been_measured_is_ended(monkeypatch, tmp_path, ending, timeout_s, code):
    monkeypatch.setattr(hung_exits, "_GRACE_S", 0.2)
    monkeypatch.setattr(hung_exits, "_POLL_S", 0.1)
    monkeypatch.chdir(tmp_path)
    interpreter, warnings = Interpreter(Path(sys.executable), "test"), []
    options = {"cut_short": True, "hold_writes": True, "timeout_s": timeout_s, "warn": warnings.append}
    assert launch([sys.executable, "-c", PROGRAM, ending], interpreter, Observation(), **options) == code
    assert any("hung as it exited" in warning for warning in warnings) == (code == 0)
