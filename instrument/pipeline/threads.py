"""Keeps NumPy's and SciPy's worker threads from competing with torch's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run OpenBLAS on one thread. Its idle workers spin, which slows the backend that follows."""
    with _find_blas_pools().limit(limits=1):
        yield


@cache
def _find_blas_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Loads SciPy's own copy of OpenBLAS.

    return ThreadpoolController().select(threading_layer="pthreads")
