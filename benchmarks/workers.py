"""Reading a worker process's lines of JSON, for a limited time."""

import json
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.measuring import ROOT


def reports(
    command: Sequence[str], variables: Mapping[str, str], seconds: float
) -> Iterator[dict[str, Any]]:
    """The worker is killed after that long, or when this is closed.

    Raises:
        subprocess.CalledProcessError: If it failed, or ran out of time.
    """
    with subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE) as run:
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), run.kill)
        timer.start()
        try:
            yield from (json.loads(line) for line in run.stdout if line.startswith(b"{"))
            status = run.wait()
        finally:
            timer.cancel()
            run.kill()
    if status:
        raise subprocess.CalledProcessError(status, command)
