"""A clock of processor time that stands still while Numba compiles or loads a kernel."""

import threading
import time

from numba.core import event


class _Compiling(event.Listener, threading.local):
    """Each thread's time under the compiler's lock, which may be taken again while it is held."""

    seconds, depth = 0.0, 0

    def on_start(self, event: event.Event) -> None:
        self.seconds -= 0 if self.depth else time.thread_time()
        self.depth += 1

    def on_end(self, event: event.Event) -> None:
        self.depth -= 1
        self.seconds += 0 if self.depth else time.thread_time()


event.register("numba:compiler_lock", _compiling := _Compiling())


def working_seconds() -> float:
    """This thread's."""
    return time.thread_time() - _compiling.seconds
