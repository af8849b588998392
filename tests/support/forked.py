"""Start `cornbot` by forking a process that has already imported it.

Importing is most of the CPU time of a start, and the tests start hundreds of daemons. Each is still
a process of its own, which runs the real `main` and can be signalled and killed.
"""

import multiprocessing
import os

from cornbot.demo.child_process import Process

_ENTRY = "tests.support.forked_main"


class ForkedProcess(Process):
    """Runs `cornbot ARGUMENTS`. `env` comes too late for whatever Python or an import reads."""

    def __init__(self, name, arguments, log, env, cwd):
        self.name, self.log = name, log
        log.touch()
        self._log_start = log.stat().st_size
        self._child = _Child([str(each) for each in arguments], log, {**os.environ, **env}, cwd)
        self.pid = self._child.pid


class _Child:
    """The part of `subprocess.Popen` that `Process` uses."""

    def __init__(self, *how):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([_ENTRY])
        self._process = context.Process(target=_run, args=how, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(*how):
    from tests.support.forked_main import run

    run(*how)
