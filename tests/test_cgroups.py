"""Limits as Docker, Kubernetes, SLURM and systemd set them, on mock files."""

import math

import pytest

from fastridge import _cgroups
from fastridge._engine.runtime import cpu, pool

POD = "kubepods/pod1"
JOB = "slurm/uid_7/job_42"
STAT = "anon 400\nfile 300\ntotal_rss 100"


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(_cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(_cgroups, "MEMBERSHIP", tmp_path / "membership")
    return write


@pytest.mark.parametrize(
    "membership, files, cores",
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (f"0::/{POD}/app", {f"{POD}/cpu.max": "3000 1000", f"{POD}/app/cpu.max": "8000 1000"}, 3),
        (
            "3:cpu,cpuacct:/docker/a:b",
            {"cpu/cpu.cfs_quota_us": 400, "cpu/cpu.cfs_period_us": 100},
            4,
        ),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, math.inf),
        ("0::/mine", {"other/cpu.max": "1000 1000"}, math.inf),
        ("nonsense", {}, math.inf),
    ],
)
def test_the_cpu_quota_is_the_least_on_the_path(membership, files, cores, mount):
    mount(membership, files)
    assert _cgroups.cpu_quota() == cores


@pytest.mark.parametrize(
    "membership, limits, free",
    [
        ("0::/", {"memory.max": 900}, 500),
        ("0::/", {"memory.max": "max"}, math.inf),
        ("0::/", {"memory.max": 300}, 0),
        (
            "0::/user.slice/a.scope",
            {"user.slice/memory.max": 700, "user.slice/a.scope/memory.max": "max"},
            300,
        ),
        ("5:memory:/docker/a\n0::/", {"memory/memory.limit_in_bytes": 600}, 500),
        (f"4:cpuset:/\n5:memory:/{JOB}/step_0", {f"memory/{JOB}/memory.limit_in_bytes": 800}, 700),
    ],
    ids=["Docker", "no limit", "overdrawn", "systemd", "Docker, version 1", "SLURM"],
)
def test_the_free_memory_is_the_least_on_the_path(membership, limits, free, mount):
    statistics = {f"{name.rpartition('.')[0]}.stat": STAT for name in limits}
    mount(membership, limits | statistics)
    assert _cgroups.free_bytes() == free


def test_a_system_with_no_control_groups_has_no_limits(mount):
    assert _cgroups.cpu_quota() == _cgroups.free_bytes() == math.inf


def test_threads_follow_the_quota_unless_numba_is_told_otherwise(mount, monkeypatch):
    mount("0::/", {"cpu.max": "300000 100000"})
    monkeypatch.setattr(cpu.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert pool._Pool().size == 3
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert pool._Pool().size == 64
