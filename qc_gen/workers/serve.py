"""The worker process: runs generator functions for its parent, and never outlives it."""

import importlib
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

IDLE_SECONDS = 120


def serve(connection: Connection) -> None:
    """Answer each ``(module:function, arguments)`` with what it yields, then with StopIteration or its error."""
    while connection.poll(IDLE_SECONDS):
        name, arguments = connection.recv()
        try:
            for item in _function(name)(*arguments):
                connection.send(item)
        except Exception as error:
            connection.send(error)
        else:
            connection.send(StopIteration())


def _function(name: str) -> Callable[..., Iterator[Any]]:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def _leave(scratch: str) -> NoReturn:
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # the main thread may be hours from the end of a compiled routine


def _follow_parent(scratch: str) -> None:
    os.read(0, 1)  # the parent never writes, so this returns when it is gone
    _leave(scratch)


def main(descriptor: str, scratch: str, *modules: str) -> None:
    """Import `modules`, serve on the socket with this file descriptor, and remove the scratch folder at the end."""
    threading.Thread(target=_follow_parent, args=(scratch,), daemon=True).start()
    with suppress(OSError):  # when memory runs out, Linux is to end a worker rather than the parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    for module in modules:
        importlib.import_module(module)
    with suppress(EOFError, OSError):
        serve(Connection(int(descriptor)))
    _leave(scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
