"""Download and prepare a TFDS data set: `python download.py NAME FOLDER DOWNLOADS [--one_split]`.

`datasets.py` runs this in a child process. Standard output gets the reason for a failure, and
nothing else.
"""

import difflib
import functools
import importlib.util
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

#: Data sets that download one file for each split, under its name, and need it for no other.
ONE_FILE_A_SPLIT = ("svhn_cropped", "places365_small")


def nearest_to_test(splits: list[str]) -> str:
    """The test split, or else the validation split, or else the first."""
    preferred = "test", "testing", "validation", "valid", "val"
    return next((split for split in preferred if split in splits), splits[0])


def fail(reason: str) -> NoReturn:
    """Leave at once: TFDS would wait for its other downloads."""
    os.write(1, reason.encode(errors="replace"))
    os._exit(1)


class Downloads:
    """A stand-in for TFDS's download manager, which announces each file before fetching it."""

    def __init__(self, manager: Any, builder: Any, one_split: bool) -> None:
        self._manager, self._builder = manager, builder
        self._skips_splits = one_split and builder.name in ONE_FILE_A_SPLIT

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def download(self, urls: Any) -> Any:
        if not self._skips_splits:
            return self._manager.download(self._announced(urls))
        split = nearest_to_test(list(urls))
        never_opened = dict.fromkeys(urls, self._manager.download_dir / "not-downloaded.tar")
        return never_opened | self._manager.download(self._announced({split: urls[split]}))

    def download_and_extract(self, urls: Any) -> Any:
        return self._manager.download_and_extract(self._announced(urls))

    def _announced(self, urls: Any) -> Any:
        import tree

        known = self._builder.url_infos or {}
        asked = dict.fromkeys(getattr(resource, "url", resource) for resource in tree.flatten(urls))
        files = [(known[url], url) for url in asked if url in known]
        total = sum(info.size for info, _ in files) if len(files) == len(asked) else None
        print(
            f"{self._builder.name} needs {_in_words(total)} in {len(asked)} file(s), which TFDS "
            "downloads unless it has them. If you have one, stop and put it in "
            f"{self._manager.download_dir / 'manual'}, under the name shown."
        )
        for info, url in files[:10]:
            print(f"  {info.filename}: {_in_words(info.size)}, from {url}")
        return urls


def _in_words(size: int | None) -> str:
    from tqdm import tqdm

    return "an unknown size" if size is None else tqdm.format_sizeof(int(size), "B")


def _narrowed(builder: Any, one_split: bool) -> Callable[..., Any]:
    """The builder's `_split_generators`, with downloads announced, and perhaps of only one split.

    TFDS has no option for either, and states sizes only when it can reach its own bucket.
    """
    original = builder._split_generators

    @functools.wraps(original)
    def split_generators(manager: Any, **options: Any) -> Any:
        splits = original(Downloads(manager, builder, one_split), **options)
        if not one_split:
            return splits
        if isinstance(splits, dict):
            return {(name := nearest_to_test(list(splits))): splits[name]}
        name = nearest_to_test([split.name for split in splits])  # older builders give a list
        return [split for split in splits if split.name == name]

    return split_generators


def prepare(name: str, folder: Path, downloads: Path, one_split: bool) -> None:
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
    downloads.mkdir(parents=True, exist_ok=True)
    # Of the hosts that share the folder, one prepares and the rest wait.
    with filelock.FileLock(downloads / f".{family}.lock"):
        builder = tfds.builder(name, data_dir=folder, file_format="array_record")
        builder._split_generators = _narrowed(builder, one_split)
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_dir=downloads, download_config=config)


if __name__ == "__main__":
    sys.stdout = sys.stderr
    logging.basicConfig(format="%(message)s")  # so that each of TFDS's retries is seen
    name, folder, downloads, *options = sys.argv[1:]
    try:
        prepare(name, Path(folder), Path(downloads), one_split="--one_split" in options)
    except Exception as error:
        fail(f"{type(error).__name__}: {error}")
