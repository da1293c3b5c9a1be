"""A label server in a subprocess, and waits for its page."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

RELEASED_RUNS = Path(__file__).parent / "data" / "release_0_1_0" / "runs"


@contextmanager
def serve_labels(run_directory):
    command = [sys.executable, "-m", "ladle", "label", run_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGCONT)
            server.terminate()


def wait_for_count(page, count, timeout=15_000):
    """The page updates its count when it accepts input again."""
    from playwright.sync_api import expect

    expect(page.locator("#count")).to_have_text(f"{count} answered", timeout=timeout)


def press_key(page, key, expected_count, timeout=15_000):
    page.keyboard.press(key)
    wait_for_count(page, expected_count, timeout)
