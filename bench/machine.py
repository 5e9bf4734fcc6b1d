"""What the timings ran on."""

import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import psutil
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is inspected too)
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

from bench import remote

PACKAGES = "numba numpy scipy scikit-learn scikit-learn-intelex celer skglm himalaya"
AVX512_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
LIMITS = {
    "one thread": dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
    ),
    "AVX2": {
        "NUMBA_CPU_NAME": "x86-64-v3",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    },
}


def hold_to(limits):
    """Start again under these limits, which the libraries read as they load; and name the BLAS."""
    wanted = {key: value for name in limits for key, value in LIMITS[name].items()}
    if wanted.items() - os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | wanted)
    print("BLAS:", require_fair_blas(avx2="AVX2" in limits))


def require_fair_blas(avx2=False):
    """Name the BLAS kernel; exit if it is held back, since the ratios would flatter us."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    pools = [pool for pool in pools if pool["internal_api"] != "fastridge"]
    forced = {"OPENBLAS_L2_SIZE"} if avx2 else {"OPENBLAS_L2_SIZE", "OPENBLAS_CORETYPE"}
    if forced := sorted(forced & os.environ.keys()):
        sys.exit(f"The BLAS is handicapped: unset {' and '.join(forced)} for this command.")
    kernels = {pool["architecture"] for pool in pools if pool["internal_api"] == "openblas"}
    if not avx2 and get_host_cpu_features().get("avx512f") and kernels - AVX512_KERNELS:
        sys.exit(f"The BLAS is handicapped: it runs {kernels} kernels on a CPU with AVX-512.")
    described = "{internal_api} {version}, {architecture} kernel, {num_threads} threads"
    names = {described.format_map({"architecture": "default"} | pool) for pool in pools}
    return "; ".join(sorted(names)) or "unknown"


def describe():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    features = get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "no")
    versions = {name: _version(name) for name in PACKAGES.split()} | remote.versions()
    return {
        "CPU": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {vectors}",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "BLAS": require_fair_blas(),
        "Python": f"{platform.python_version()} on {platform.system()}",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def peak_gflops():
    """The measured float64 FMA limit of all threads together."""
    from bench import peak

    return peak.gflops()


def _version(name):
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"
