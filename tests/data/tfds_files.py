"""Prepared TFDS data sets, written without TensorFlow, for tests and benchmarks/bucket.py."""

import contextlib
import io

import numpy as np
from PIL import Image

#: For a sitecustomize.py: lets a small file stand in for the archive of the same name.
ACCEPT_ANY_ARCHIVE = """
import sys
if any(argument.endswith("download.py") for argument in sys.orig_argv):
    from tensorflow_datasets.core.download import DownloadManager, downloader
    DownloadManager._register_or_validate_checksums = lambda *args, **kwargs: None
    downloader._Downloader.download = None  # so that asking for any other file is an error
"""


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_prepared(folder, name, splits, file_format="array_record", shards=2, **features):
    """Lay data out as TFDS does, from images as pixels or bytes, and features as names."""
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordWriter
    from tensorflow_datasets.proto import tf_example_pb2

    (version := folder / name / "1.0.0").mkdir(parents=True)
    infos = []
    for split, rows in splits.items():
        records = []
        for image, *values in rows:
            encoded = image if isinstance(image, bytes) else png(image)
            example = tf_example_pb2.Example()
            example.features.feature["image"].bytes_list.value.append(encoded)
            for feature, value in zip(features, values, strict=True):
                example.features.feature[feature].int64_list.value.append(value)
            records.append(example.SerializeToString())
        pieces = np.array_split(np.array(records, object), shards)
        for index, shard in enumerate(pieces):
            file = str(version / f"{name}-{split}.{file_format}-{index:05}-of-{shards:05}")
            if file_format == "tfrecord":
                from tensorboardX.record_writer import RecordWriter

                writer = RecordWriter(file)
            else:
                writer = ArrayRecordWriter(file, "group_size:1")
            with contextlib.closing(writer):
                for record in shard:
                    writer.write(record)
        infos.append(tfds.core.SplitInfo(split, list(map(len, pieces)), num_bytes=1))
    labels = {key: tfds.features.ClassLabel(names=names) for key, names in features.items()}
    tfds.folder_dataset.write_metadata(
        data_dir=version,
        features=tfds.features.FeaturesDict({"image": tfds.features.Image(), **labels}),
        split_infos=infos,
        check_data=False,
    )
    return version
