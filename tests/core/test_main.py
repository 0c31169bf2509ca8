"""What holds for every command: signals, broken output, colour and --verbose."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from torchrig._files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals, modes, terminals and /dev/full")
TORCHRIG = [sys.executable, "-m", "torchrig"]
QUICK = [["doctor", "--quick"], ["explain", "driver-too-old"], ["plan", "--gpu", "RTX 4090"]]


@pytest.mark.parametrize("words", [*QUICK, ["plan", "--gpu", "RTX 4090", "--json"], ["--help"]], ids=" ".join)
def test_a_full_disk_under_standard_output_is_one_line(words):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*TORCHRIG, *words], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1] == "error: cannot write to standard output: No space left on device"
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("words", "code"), [(QUICK[0], 0), (["plan", "--gpu", "RTX 5090", "--torch", "2.3.1"], 1)])
def test_a_closed_pipe_leaves_the_exit_code_alone(words, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*TORCHRIG, *words], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == code


def on_a_terminal(words, **variables):
    import pty

    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    process = subprocess.Popen([*TORCHRIG, *words], stdout=theirs, env={**inherited, **variables})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:  # Its end is an error on Linux.
        while True:
            shown += terminal.read(4096)
    process.wait()
    return shown


@pytest.mark.slow
@pytest.mark.parametrize("words", QUICK, ids=" ".join)
def test_no_color_is_honoured(words):
    assert b"\x1b[" in on_a_terminal(words)
    assert b"\x1b[" not in on_a_terminal(words, NO_COLOR="1")


@pytest.mark.slow
def test_env_suggests_a_build_to_a_person_but_not_to_a_shell():
    words = ["env", "--cpu", "--shell", "bash"]
    assert on_a_terminal(words, NO_COLOR="1").endswith(b"env --cpu -- python -m pip install --no-build-isolation .\r\n")
    assert b"Next" not in subprocess.run([*TORCHRIG, *words], capture_output=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_ends_the_command_and_the_helpers_of_its_threads(tmp_path, name, code):
    cmake = tmp_path / "cmake"
    cmake.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/new\nmv {tmp_path}/new {tmp_path}/pid\nexec sleep 300\n")
    cmake.chmod(0o755)
    process = subprocess.Popen(
        [*TORCHRIG, "doctor", "--quick"],
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.Signals[name], signal.SIG_DFL),
    )
    while not (tmp_path / "pid").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.Signals[name])
    assert process.communicate(timeout=60)[1].strip() == "Interrupted."
    assert process.returncode == code
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("words", [["--verbose", "doctor", "--quick"], ["doctor", "--quick", "--verbose"]])
def test_verbose_shows_commands_files_and_choices(cli, words):
    done = cli(*words, "--json")
    assert done.json["schema"] == 1
    assert f"verbose: run {sys.executable} " in done.stderr
    assert any(line.startswith("verbose: read ") and line.endswith("METADATA") for line in done.stderr.splitlines())
    assert "verbose: chose the interpreter" in done.stderr
    assert ".pyc" not in done.stderr


@pytest.mark.slow
def test_without_verbose_nothing_of_it_shows(cli):
    assert "verbose:" not in cli("doctor", "--quick").stderr


def test_a_rewritten_file_keeps_its_mode_and_its_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o640)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)
    write_atomically(real, b"mine", private=True)
    assert real.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]
