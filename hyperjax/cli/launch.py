"""The commands' entry points. They set up the process before anything large is imported."""

import os
import sys
from pathlib import Path

_HUGE_PAGES = "glibc.malloc.hugetlb"
_HUGE_PAGE_POLICY = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def use_huge_pages() -> None:
    """Start the script again with glibc asking for huge pages, where Linux waits to be asked.

    On a CPU, XLA gets fresh memory for every step, and faulting it in by small pages takes up to a
    quarter of the time. glibc reads its settings only when a process starts.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    # Not under a debugger, a profiler or a notebook, which would be started again too.
    is_script = sys.orig_argv[1:] == sys.argv and Path(sys.argv[0]).is_file()
    on_request = _HUGE_PAGE_POLICY.exists() and "[madvise]" in _HUGE_PAGE_POLICY.read_text()
    if is_script and on_request and _HUGE_PAGES not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.argv])


def train() -> None:
    use_huge_pages()
    from hyperjax.cli.train import run

    run()


def sweep() -> None:
    use_huge_pages()
    from hyperjax.cli.sweep import run

    run()


def evaluate() -> None:
    use_huge_pages()
    from hyperjax.cli.evaluate import run

    run()


def check() -> None:
    use_huge_pages()
    from hyperjax.cli.check import run

    run()
