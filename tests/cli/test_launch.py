import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, pathlib, sys
from hyperjax.cli import launch
launch._HUGE_PAGE_POLICY = pathlib.Path(sys.argv[1])
launch.use_huge_pages()
print(os.getpid(), os.environ["GLIBC_TUNABLES"], sys.argv[2])
"""
OTHER, ASKS, DECLINES = "glibc.malloc.perturb=0", "glibc.malloc.hugetlb=1", "glibc.malloc.hugetlb=0"


@pytest.mark.parametrize(
    ("policy", "options", "before", "after"),
    [
        ("always [madvise] never", [], "", ASKS),
        ("always [madvise] never", [], OTHER, f"{OTHER}:{ASKS}"),
        ("always [madvise] never", [], DECLINES, DECLINES),
        ("always [madvise] never", ["-m", "trace", "--listfuncs"], OTHER, OTHER),
        ("[always] madvise never", [], OTHER, OTHER),
    ],
)
def test_a_script_restarts_in_its_own_process_only_where_that_helps(
    tmp_path, policy, options, before, after
):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "policy").write_text(policy)
    command = sys.executable, *options, tmp_path / "script.py", tmp_path / "policy", "a $b"
    environment = os.environ | {"GLIBC_TUNABLES": before}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert process.communicate()[0].splitlines()[0] == f"{process.pid} {after} a $b"
