"""What to try when a kernel's matrix is too large."""

from typing import Any

from ._kernel import Kernel
from ._polynomial import Polynomial
from ._state_space import state_space

MAX_FEATURES = 5000


def advice_for_size(kernel: Any, D: int) -> str:
    if not isinstance(kernel, Kernel):
        return "Use fewer rows, or build the kernel from fastridge's own, which Nystrom can take."
    if state_space(kernel, D):
        return "A fit to all the rows of a NumPy array is exact in O(N) with this kernel."
    if isinstance(kernel, Polynomial) and kernel._basis_size(D) <= MAX_FEATURES:
        return 'Use route="primal", which is exact, and whose memory does not grow with the rows.'
    nystrom = "kernel=Nystrom(kernel), whose memory does not grow with the rows"
    if D == 1:
        return f"On one column, Matern kernels and their sums are exact in O(N). Or use {nystrom}."
    return f"Use {nystrom}."
