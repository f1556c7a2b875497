"""The threads that share the work, and the hold on BLAS's own."""

from threading import get_ident

from threadpoolctl import threadpool_info, threadpool_limits

from ebshrink.numerics.blocks import on_threads, serial_blas


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}


def test_fits_that_overlap_give_blas_its_threads_back():
    with threadpool_limits(2):
        before, first, second = threads(), serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before


def test_work_on_a_thread_starts_no_more_threads():
    found = on_threads(lambda item: (item, get_ident(), on_threads(lambda _: get_ident(), range(3))), range(4))
    assert [item for item, _, _ in found] == [0, 1, 2, 3]
    assert all(inner == [outer] * 3 and outer != get_ident() for _, outer, inner in found)
