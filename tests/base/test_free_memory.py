import pytest

from isotrope._base.memory import free_memory

VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/memory.max": "5000000\n",
    "sys/fs/cgroup/pod/memory.stat": "anon 2000000\nfile 2900000\n",
}
# Inside such a container, the group's own folder is mounted as the root.
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000000\n",
    "sys/fs/cgroup/memory/memory.stat": "total_cache 2900000\ntotal_rss 2000000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_container_s_limit_counts_and_its_file_cache_does_not(tmp_path, files):
    assert free_memory(tmp_path / "no container") > 5_000_000
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert free_memory(tmp_path) == 3_000_000
