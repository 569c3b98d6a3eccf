"""Refuse work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

_ALWAYS_FITS = 1 << 26
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def require_memory(needed: float, work: str, remedy: str) -> None:
    """Raise a `ValueError` if `work` needs more bytes than this process can still get."""
    if needed > _ALWAYS_FITS and needed > (free := _free_bytes()):
        raise ValueError(
            f"{work} needs about {needed / 1e9:,.1f} GB of memory, and {max(free, 0) / 1e9:,.1f} GB is free. {remedy}"
        )


def _free_bytes() -> int:
    """The least that the machine, the container and the process's own limits leave."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free.append(int(limit) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(cap - taken)
    return min(free)
