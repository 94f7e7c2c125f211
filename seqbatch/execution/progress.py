"""Progress on stderr: a bar on a terminal, and otherwise a plain line now and then, for a log."""

import sys
import threading
import time
from typing import NoReturn

lazy from tqdm import tqdm

from seqbatch.base.stderr import write_stderr
from seqbatch.base.text import counted

LINE_SECONDS = 10

_BAR_DELAY_SECONDS = 0.1
"""A stage that ends sooner gets no bar: importing tqdm would be a tenth of a small job."""


class Progress:
    """One stage after another. `advance` may be called from any thread."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self._lock = threading.Lock()
        self._last_line = time.monotonic()
        self._bar: tqdm[NoReturn] | None = None

    def start(self, label: str, total: int, unit: str) -> None:
        self._label = label
        self._total = total
        self._unit = unit
        self._done = 0
        self._started = time.monotonic()

    def advance(self, amount: int) -> None:
        if self._quiet:
            return
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if self._bar is not None:
                self._bar.update(amount)
            elif sys.stderr and not sys.stderr.closed and sys.stderr.isatty():
                if now - self._started >= _BAR_DELAY_SECONDS:
                    self._open_bar()
            elif now - self._last_line >= LINE_SECONDS:
                self._last_line = now
                self._write_line()

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _open_bar(self) -> None:
        self._bar = tqdm(
            desc=self._label,
            total=self._total,
            initial=self._done,
            unit=self._unit,
            unit_scale=True,
            leave=False,
            dynamic_ncols=True,
        )

    def _write_line(self) -> None:
        share = self._done / max(self._total, 1)
        counts = f"{self._done:,} of {counted(self._total, self._unit)}"
        write_stderr(f"{self._label}: {share:.0%} ({counts})\n")
