"""Machines on which threads lose their cores. Each gives the words that start a program there."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
PERIOD = 100_000  # microseconds; the kernel's default

Launcher = tuple[str, ...]


class Unavailable(Exception):
    pass


@contextmanager
def busy_cores() -> Iterator[Launcher]:
    """A loop ends by itself if we do."""
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with ExitStack() as loops:
        for _ in range(CORES):
            child = loops.enter_context(subprocess.Popen([sys.executable, "-c", loop]))
            loops.callback(child.kill)
        yield ()


def own_cgroup() -> tuple[Path, str]:
    """Its folder, and the name of a quota's file, in version 1 if that has the CPU."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {
        name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")
    }
    if "cpu" in groups:
        return Path("/sys/fs/cgroup/cpu" + groups["cpu"]), "cpu.cfs_quota_us"
    return Path("/sys/fs/cgroup" + groups.get("", "")), "cpu.max"


@contextmanager
def half_the_time() -> Iterator[Launcher]:
    """As in a container that sees every core, and may use half of their time."""
    with ExitStack() as cleanup:
        try:
            parent, quota = own_cgroup()
            group = Path(tempfile.mkdtemp(prefix="nibfold-", dir=parent))
            cleanup.callback(group.rmdir)
            (group / quota).write_text(str(CORES * PERIOD // 2))
        except OSError as error:
            raise Unavailable(f"it needs a child cgroup with a CPU quota: {error}") from error
        yield ("sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs"))


@dataclass(frozen=True)
class Condition:
    threads: int
    enter: Callable[[], AbstractContextManager[Launcher]]


CONDITIONS = {
    "busy": Condition(CORES, busy_cores),
    "quota": Condition(CORES, half_the_time),
    "crowded": Condition(2 * CORES, lambda: nullcontext(())),
}
