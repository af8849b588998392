"""What the fork server of `forked.py` imports once, and what each of its children runs."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading

from cornbot.app import import_features
from cornbot.cli import main

importlib.import_module("cornbot.daemon.gateway")
import_features()
# A collection in a child would otherwise copy every page that it shares with the server.
gc.freeze()


def run(arguments, log, env, cwd):
    os.setsid()
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.dont_write_bytecode = False
    sys.argv = ["cornbot", *arguments]
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    main()


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGTERM)
