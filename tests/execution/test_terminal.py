"""The progress lines of a log."""

from types import SimpleNamespace

from tfbptt.execution import terminal


def test_the_time_left_covers_later_stages_and_is_not_given_at_the_end(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 10.0 * done)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.progress("Stage", 2, steps_after=4) as advance:
        for done in range(3):
            advance(done)
    assert capsys.readouterr().err == "Stage: 50%, about 50 s left\nStage: 100%\n"
