"""Download and prepare a TFDS data set: `python prepare.py NAME FOLDER`.

`tfds.py` runs this in a child process. Standard output gets the reason for a failure, and
nothing else.
"""

import contextlib
import difflib
import importlib.util
import os
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

FIRST_REPLY_SECONDS = 8
STALL_SECONDS = 120


def fail(reason: str) -> NoReturn:
    """Leave at once, from any thread: TFDS would wait for its other downloads."""
    os.write(1, reason.encode(errors="replace"))
    os._exit(1)


def limit_waiting() -> None:
    """TFDS sets no timeout and retries ten times, so without a network it would seem to hang."""
    import requests

    get, first_to_fail = requests.Session.get, threading.Lock()

    def get_if_reachable(session: requests.Session, url: str, **options: Any) -> requests.Response:
        try:
            requests.get(url, **{**options, "stream": True}, timeout=FIRST_REPLY_SECONDS).close()
        except (requests.ConnectionError, requests.Timeout) as error:
            with first_to_fail:
                fail(f"There is no connection to {url} ({type(error).__name__}).")
        return get(session, url, **options, timeout=STALL_SECONDS)

    requests.Session.get = get_if_reachable  # type: ignore[assignment, method-assign]


def prepare(name: str, folder: str) -> None:
    import filelock
    import tensorflow_datasets as tfds

    # TFDS's own bucket has none of the data in this format, and is slow to fail when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    family = name.partition("/")[0].partition(":")[0]
    if family not in (known := tfds.list_builders(with_community_datasets=False)):
        nearest = difflib.get_close_matches(family, [*known, "digits"], n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        fail(f"There is no such TFDS data set.{hint}")
    if not importlib.util.find_spec("tensorflow"):
        fail("TFDS needs TensorFlow for that, once: install hyperjax with its `tfds` extra.")
    limit_waiting()
    with contextlib.ExitStack() as stack:
        if (
            "://" not in folder
        ):  # Of the hosts that share the folder, one prepares and the rest wait.
            Path(folder).mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(Path(folder, f".{family}.lock")))
        builder = tfds.builder(name, data_dir=folder, file_format="array_record")
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=config)


if __name__ == "__main__":
    sys.stdout = sys.stderr
    try:
        prepare(*sys.argv[1:])
    except Exception as error:
        fail(f"{type(error).__name__}: {error}")
