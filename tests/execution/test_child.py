import os
import subprocess
import sys
from contextlib import closing

import pytest

from tfbptt.execution import signals
from tfbptt.execution.child import Child, Gone

SERVER = """
import sys

print("noise at import", flush=True)

def serve(parent):
    message = parent.receive()
    print("noise", sys.stdin.read(), flush=True)
    parent.send(message[::-1])
    parent.send("farewell")
"""


def test_a_child_needs_only_what_windows_has_and_may_print(tmp_path, monkeypatch, capfd):
    def as_on_windows(*arguments, popen=subprocess.Popen, **options):
        assert not options.keys() & {"pass_fds", "preexec_fn", "user", "group", "umask"}
        return popen(*arguments, **options)

    (tmp_path / "noisy_server.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(subprocess, "Popen", as_on_windows)
    message = os.urandom(2**20)  # more than a pipe holds
    with closing(Child(__import__("noisy_server").serve)) as child:
        child.send(message)
        assert child.receive() == message[::-1]
        assert (child.final_message(), child.final_message()) == ("farewell", None)
        with pytest.raises(Gone):
            child.send("anyone there?")
    assert "noise at import\nnoise" in capfd.readouterr().err


def test_on_windows_a_venv_s_launcher_is_not_taken_for_a_lost_parent(monkeypatch):
    watchers = []
    monkeypatch.setattr(signals.threading.Thread, "start", lambda thread: watchers.append(thread))
    for platform, expected in (("win32", 0), ("linux", 1)):
        monkeypatch.setattr(sys, "platform", platform)
        signals.end_with(-1)
        assert len(watchers) == expected
