import platform

import psutil
import pytest

from tensegra.devices import HeapTrimmer


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps them")
def test_free_pages_between_live_blocks_go_back_to_the_system():
    heap = HeapTrimmer(slack=2**25)
    heap.after_update()
    blocks = [b"x" * (2**16 + size) for size in range(2000)]
    blocks = blocks[::-20]
    held = psutil.Process().memory_info().rss
    heap.after_update()
    assert psutil.Process().memory_info().rss < held - 2**26
