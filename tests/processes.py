"""Our commands in processes of their own, without the seconds that importing JAX takes each time.

Each process is forked from one that has imported the commands, and has done nothing else. So it
starts JAX and reads its environment by itself. A test of what happens during the imports needs
`subprocess`.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
import threading
from pathlib import Path

import jax

from tests.stack import with_room

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["matplotlib.figure", "noisyjax.cli.review", "noisyjax.cli.sweep", "scipy.stats"]
)


class Process:
    """Starts `python -m module words`, with these further environment variables."""

    def __init__(self, module, *words, cwd=".", **variables):
        self._outputs = Path(tempfile.mkdtemp(dir=os.environ["XDG_CACHE_HOME"]))
        arguments = (module, words, cwd, os.environ | variables, self._outputs)
        self._fork = _FORKS.Process(target=_run_module, args=arguments)
        self._fork.start()

    @property
    def returncode(self):
        """None while it runs."""
        return self._fork.exitcode

    @property
    def stdout(self):
        return (self._outputs / "stdout").read_text("utf-8")

    @property
    def stderr(self):
        return (self._outputs / "stderr").read_text("utf-8")

    def send_signal(self, number):
        os.kill(self._fork.pid, number)

    def kill(self):
        self._fork.kill()
        self._fork.join()

    def wait(self, seconds=900):
        """Returns this process, once it has ended."""
        self._fork.join(seconds)
        if self.returncode is None:
            self.kill()
            raise TimeoutError(self.stderr)
        return self


def _run_module(module, words, cwd, variables, outputs):
    gc.freeze()  # Looking through the libraries' objects would copy their memory.
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        os.dup2(os.open(outputs / name, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    # JAX has looked for these two already, when it was imported.
    jax.config.update("jax_num_cpu_devices", int(variables.get("JAX_NUM_CPU_DEVICES", -1)))
    jax.config.update("jax_platforms", variables.get("JAX_PLATFORMS"))
    sys.argv[1:] = words
    threading.Thread.run = with_room(threading.Thread.run)
    try:
        with_room(runpy.run_module)(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()  # A fork would skip them. One of them leaves JAX's cluster.
