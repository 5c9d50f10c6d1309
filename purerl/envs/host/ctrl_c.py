"""Noticing Ctrl-C in any thread. Python's own handler waits until the main thread is back."""

import contextlib
import signal
import socket
import threading
from collections.abc import Callable, Iterator


def never() -> bool:
    return False


@contextlib.contextmanager
def watched() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether it was pressed, unless the program handles it itself."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield never
        return
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    received = bytearray()

    def was_pressed() -> bool:
        with contextlib.suppress(OSError):  # There is nothing to read.
            received.extend(reader.recv(256))
        return signal.SIGINT in received

    with reader, writer:
        previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            if previous != -1:  # An event loop is waiting for signals.
                signal.set_wakeup_fd(previous)
            yield was_pressed
        finally:
            signal.set_wakeup_fd(previous)
