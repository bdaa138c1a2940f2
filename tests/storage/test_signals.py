"""Signals that ask a process to end let it clean up first."""

import signal

import pytest

from sb3_visgen.storage.signals import exit_on_sigterm


@pytest.fixture
def hang_up_handler(capfd):
    """Start from a known handler, with the output in files, which a hang-up leaves alone."""
    before = signal.signal(signal.SIGHUP, signal.default_int_handler)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_second_signal_does_not_cut_the_cleanup_short(number, hang_up_handler):
    saved = []
    with pytest.raises(SystemExit, match=str(128 + number)), exit_on_sigterm():
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(signal.SIGTERM)
            saved.append(True)
    assert saved and signal.getsignal(signal.SIGHUP) is signal.default_int_handler


def test_nohup_is_obeyed(hang_up_handler):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with exit_on_sigterm():
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
