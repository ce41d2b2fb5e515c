"""Fingerprints of operating system processes, which show that a process is alive when its lock file is missing."""

import sys
import zlib
from functools import cache
from pathlib import Path


def compute_fingerprint(pid: int, runtime_directory: Path) -> str | None:
    """Return a value that identifies the live process `pid`, or None if there is no such process.

    It includes the start time, because pids are reused, and `runtime_directory`, because a copy of a database lists
    processes that serve only the original.
    """
    if (start_time := _get_start_time(pid)) is None:
        return None
    return f"{start_time} {pid} {zlib.crc32(bytes(runtime_directory)):08x}"


def _get_start_time(pid: int) -> str | None:
    if sys.platform == "linux":
        # Not psutil's create_time, which on Linux changes when the wall clock steps.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            return None if fields[0] in b"ZX" else f"{_get_boot_id()} {int(fields[19])}"
        except OSError:
            return None
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.Error:
        return None


@cache
def _get_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
