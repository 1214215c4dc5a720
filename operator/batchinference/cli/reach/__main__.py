"""Runs one errand, in a pod or with `local` on this machine. With `idle`, is the main process of that pod."""

import fcntl
import os
import signal
import sys
import time

from batchinference.protocol.config import Config

# Time for the errand to start. Once that has ended too, the pod gives its volume back, even if the command was killed.
_IDLE_SECONDS = 120

with open(os.path.join(Config.from_env(os.environ).scratch, "busy"), "w") as busy:
    if sys.argv[1:] == ["idle"]:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        time.sleep(_IDLE_SECONDS)
        fcntl.flock(busy, fcntl.LOCK_EX)
    else:
        from batchinference.cli.reach.errand import serve

        fcntl.flock(busy, fcntl.LOCK_EX)
        # A pipe does tell when the command has gone, so silence is no reason to end.
        signal.signal(signal.SIGALRM, signal.SIG_IGN if sys.argv[1:] == ["local"] else signal.SIG_DFL)
        serve()
