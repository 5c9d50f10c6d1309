"""The wait from a new process to its first log: `python -m benchmarks.waiting`."""

import functools
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro

from benchmarks import measuring, pages, speed_report
from benchmarks.workloads import WAITED_FOR

# In the output of `-X importtime`, an import that no other import made.
_OUTERMOST_IMPORT = re.compile(r"^import time: +\d+ \| +(\d+) \| \S", re.MULTILINE)


def main(only: tuple[str, ...] = tuple(WAITED_FOR)) -> None:
    """Time the last release and this checkout with nothing compiled, and then a second run.

    Args:
        only: The algorithms to measure.
    """
    with measuring.source_at(measuring.RELEASE) as release, tempfile.TemporaryDirectory() as kept:
        for name in only:
            run = functools.partial(first_log, name, Path(kept))
            # These write the bytecode that an installed package has, and fill the cache.
            run(release, cached=False)
            run(measuring.ROOT, cached=True)
            rounds = measuring.alternate(
                {
                    "release": functools.partial(run, release, cached=False),
                    "cold": functools.partial(run, measuring.ROOT, cached=False),
                    "cached": functools.partial(run, measuring.ROOT, cached=True),
                }
            )
            measuring.store(measuring.machine(), f"waiting/{name}", rounds)
            for side in ("cold", "cached"):
                pairs = zip(rounds[side], rounds["release"], strict=True)
                ratios = [now["seconds"] / then["seconds"] for now, then in pairs]
                print(name, side, pages.spread(ratios, "{:.2f}"), "of the release's", flush=True)
    speed_report.update()


def first_log(algorithm: str, kept: Path, source: Path, *, cached: bool) -> dict[str, float]:
    """The seconds that it takes, in all and in each phase, and the misses of the cache."""
    cache = kept / "compiled" if cached else tempfile.mkdtemp(dir=kept)
    variables = measuring.user_variables(str(cache), is_purerl=True)
    variables |= {"PYTHONPATH": str(measuring.ROOT), "PYTHONPYCACHEPREFIX": str(kept / "bytecode")}
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks.waiting_worker"]
    started = time.time()
    done = subprocess.run(
        [*command, algorithm, WAITED_FOR[algorithm]],
        cwd=source,
        env=variables,
        capture_output=True,
        text=True,
        check=True,
    )
    found = json.loads(done.stdout.splitlines()[-1])
    imports = sum(map(int, _OUTERMOST_IMPORT.findall(done.stderr))) / 1e6
    return {"seconds": found.pop("logged") - started, "imports": imports, **found}


if __name__ == "__main__":
    tyro.cli(main)
