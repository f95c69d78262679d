"""trimtab's command, with a clock that moves on by an hour at each SIGUSR1."""

import runpy
import signal
import time

skipped, real = [], time.time
time.time = lambda: real() + 3600 * len(skipped)
signal.signal(signal.SIGUSR1, lambda *_: skipped.append(1))
runpy.run_module("trimtab", run_name="__main__")
