"""Runs `tenantry dev` in the background, and waits for what it prints."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

TIMEOUT_SECONDS = 120
WATCHING = "Watching for changes"
WAITING = "Waiting for a change"


class Dev:
    def __init__(self, root, *arguments, env=None):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tenantry", "dev", *arguments],
            cwd=root,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.text = ""
        self._taken = 0
        self._grown = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                with self._grown:
                    self.text += line
                    self._grown.notify()

    def until(self, pattern):
        """Returns what it has printed since the last call, up to the line that matches."""
        line = re.compile(f"{pattern}.*\n")
        with self._grown:
            found = self._grown.wait_for(
                lambda: line.search(self.text, self._taken), TIMEOUT_SECONDS
            )
        assert found, f"No {pattern!r} in:\n{self.text[self._taken :]}"
        text, self._taken = self.text[self._taken : found.end()], found.end()
        return text

    @contextmanager
    def paused(self):
        """Makes it see several changes as one, however slow this machine is."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def interrupt(self):
        """Presses Ctrl-C, and returns what it then prints."""
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.text
        self._reader.join()
        return self.text[self._taken :]
