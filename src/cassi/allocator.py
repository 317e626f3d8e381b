"""The C allocator: keeping freed memory for reuse, and reading the amount in use."""

import ctypes
import mmap
import platform
from collections.abc import Callable
from functools import cache

import psutil

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
# From Linux's mman.h.
MADV_HUGEPAGE = 14
# Address space, not memory. It is below the trim threshold, so the heap keeps it.
HUGE_PAGED_BYTES = 1_500_000_000


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the system, for the whole process.

    Otherwise each large tensor is mapped and faulted in anew, which can double a run's time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        # A thread with an arena of its own could not reuse the kept memory.
        libc.mallopt(M_ARENA_MAX, 1)
        _back_heap_with_huge_pages(libc)


def release_freed_memory() -> None:
    """Return the heap's free pages to the system.

    A cube of a whole sensor rarely fits where another was freed, so the heap would keep growing.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class _MallocStatistics(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        ("heap_statistics", ctypes.c_size_t * 4),
        ("mapped_bytes", ctypes.c_size_t),
        ("fast_bin_statistics", ctypes.c_size_t * 2),
        ("heap_bytes", ctypes.c_size_t),
        ("free_statistics", ctypes.c_size_t * 2),
    ]


@cache
def _load_mallinfo() -> Callable[[], _MallocStatistics] | None:
    is_glibc = platform.libc_ver()[0] == "glibc"
    if function := is_glibc and getattr(ctypes.CDLL(None), "mallinfo2", None):
        function.restype = _MallocStatistics
    return function or None


def get_allocated_bytes() -> int:
    """Return the bytes that malloc has in use; without glibc 2.33, the resident size."""
    if mallinfo := _load_mallinfo():
        statistics = mallinfo()
        return statistics.heap_bytes + statistics.mapped_bytes
    return psutil.Process().memory_info().rss


def _back_heap_with_huge_pages(libc: ctypes.CDLL) -> None:
    """torch's own switch for this also aligns tensors to pages, which takes a fifth more memory."""
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(HUGE_PAGED_BYTES)):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HUGE_PAGED_BYTES), MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
