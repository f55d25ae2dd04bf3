"""How much memory is free for this process."""

from contextlib import suppress
from pathlib import Path

# The folder, the file of the limit, and the entry for memory in use that cannot be given back.
_CGROUP_V2 = ("sys/fs/cgroup", "memory.max", "anon")
_CGROUP_V1 = ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss")


def free_memory(root: Path = Path("/")) -> int:
    """Return the bytes that are free on the machine, or in a container if that is less."""
    import psutil

    free, memberships = [int(psutil.virtual_memory().available)], []
    with suppress(OSError):
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, used_entry = _CGROUP_V1 if controllers else _CGROUP_V2
        group = Path(name.lstrip("/"))
        # A limit may be set on this process's own control group, or on any that holds it.
        for folder in (root / mount / path for path in (group, *group.parents)):
            # A group without a limit has no such file, or "max" in it.
            with suppress(OSError, ValueError):
                limit = int((folder / limit_file).read_text())
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(limit - int(usage.get(used_entry, 0)))
    return max(min(free), 0)
