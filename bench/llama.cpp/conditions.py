"""Machines that are short of cores or memory. Each gives the words that start a program there."""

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


def own_cgroup(controller: str) -> tuple[Path, bool]:
    """Its folder, and whether that is of version 2. Version 1 may have the controller."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = {
        name: line.split(":", 2)[2] for line in lines for name in line.split(":")[1].split(",")
    }
    if controller in groups:
        return Path(f"/sys/fs/cgroup/{controller}{groups[controller]}"), False
    return Path("/sys/fs/cgroup" + groups.get("", "")), True


@contextmanager
def limited(controller: str, old_name: str, limit: int) -> Iterator[Launcher]:
    """In a child cgroup, as in a container."""
    with ExitStack() as cleanup:
        try:
            parent, unified = own_cgroup(controller)
            group = Path(tempfile.mkdtemp(prefix="nibfold-", dir=parent))
            cleanup.callback(group.rmdir)
            (group / f"{controller}.{'max' if unified else old_name}").write_text(str(limit))
        except OSError as error:
            raise Unavailable(
                f"it needs a child cgroup that limits {controller}: {error}"
            ) from error
        yield ("sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs"))


@contextmanager
def half_the_model(model: Path) -> Iterator[Launcher]:
    """Pages that are already cached would not count against the limit."""
    with limited("memory", "limit_in_bytes", model.stat().st_size // 2) as launcher:
        with model.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield launcher


@dataclass(frozen=True)
class Condition:
    threads: int
    enter: Callable[[Path], AbstractContextManager[Launcher]]  # for that model
    stock_options: tuple[str, ...] = ()


CONDITIONS = {
    "busy": Condition(CORES, lambda _: busy_cores()),
    "quota": Condition(CORES, lambda _: limited("cpu", "cfs_quota_us", CORES * PERIOD // 2)),
    "crowded": Condition(2 * CORES, lambda _: nullcontext(())),
    "overflow": Condition(CORES, half_the_model, ("--repack", "0")),  # or the system ends it
}
