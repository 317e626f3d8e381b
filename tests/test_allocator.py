import platform
import subprocess
import sys

import pytest

BLOCK_BYTES = 200_000_000
# In its own process, since the allocator's settings are permanent.
PROGRAM = f"""
import psutil
from cassi.allocator import keep_freed_memory, release_freed_memory

keep_freed_memory()
process = psutil.Process()
initial_bytes = process.memory_info().rss
block = b"x" * {BLOCK_BYTES}
del block
print(process.memory_info().rss - initial_bytes)
release_freed_memory()
print(process.memory_info().rss - initial_bytes)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_stays_resident_until_it_is_released():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    kept_bytes, remaining_bytes = map(int, output.split())
    assert kept_bytes > 0.9 * BLOCK_BYTES
    assert remaining_bytes < 0.1 * BLOCK_BYTES
