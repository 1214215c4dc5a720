"""With no argument, runs one errand. With `idle`, is the main process of the pod that the errand is started in."""

import fcntl
import os
import signal
import sys
import time

from batchinference.protocol.config import Config

# If the command is killed, its pod gives the volume back by itself after this long.
_IDLE_SECONDS = 120

with open(os.path.join(Config.from_env(os.environ).scratch, "busy"), "w") as busy:
    if sys.argv[1:] == ["idle"]:
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        time.sleep(_IDLE_SECONDS)
        fcntl.flock(busy, fcntl.LOCK_EX)
    else:
        from batchinference.cli.reach.errand import serve

        fcntl.flock(busy, fcntl.LOCK_EX)
        serve()
