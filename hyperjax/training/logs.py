"""A run's logs: JSON lines and TensorBoard events, both cut back to the step it resumes from."""

import json
import time
from collections.abc import Set
from typing import Any

import numpy as np
from etils import epath

from hyperjax import files
from hyperjax.errors import UserError

_SECONDS_BETWEEN_UPLOADS = 30


def read_rows(path: epath.Path, until: int, fields: Set[str] = frozenset()) -> list[dict[str, Any]]:
    """A log's rows up to a step. A run that was killed, or still goes on, has more."""
    # What follows the last newline is empty, or a row that a kill tore.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        rows = [row for row in map(json.loads, filter(None, lines)) if row["step"] <= until]
        for row in rows:
            if fields - row.keys() or any(np.array(x).dtype.kind not in "if" for x in row.values()):
                raise ValueError(f"step {row['step']} lacks a number")
        return rows
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} has a damaged line; mend or delete it ({error!r})") from error


class JsonLines:
    """A file of rows that each have a "step"."""

    def __init__(self, path: epath.Path, keep_until: int) -> None:
        self._path = path
        self._lines = [json.dumps(row) + "\n" for row in read_rows(path, keep_until)]
        self._rewrite()

    def write(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row) + "\n")
        if not files.is_remote(self._path):
            with self._path.open("a") as file:
                file.write(self._lines[-1])
        elif time.monotonic() - self._written_at > _SECONDS_BETWEEN_UPLOADS:
            self._rewrite()

    def flush(self) -> None:
        if files.is_remote(self._path):  # objects cannot be appended to
            self._rewrite()

    def _rewrite(self) -> None:
        files.write_text(self._path, "".join(self._lines))
        self._written_at = time.monotonic()


class Logs:
    """`metrics.jsonl` and `tensorboard/` for scalars, and `paths.jsonl` for a few embeddings."""

    def __init__(self, workdir: epath.Path, keep_until: int) -> None:
        # The thread of a SummaryWriter would die of a full disk, and leave training waiting.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._is_local = not files.is_remote(workdir)
        self._metrics = JsonLines(workdir / "metrics.jsonl", keep_until)
        self._paths = JsonLines(workdir / "paths.jsonl", keep_until)
        (workdir / "tensorboard").mkdir(exist_ok=True)
        self._event, self._board = Event, EventsWriter(str(workdir / "tensorboard" / "events"))
        # TensorBoard forgets what an earlier start logged from this step on.
        self._write_event(keep_until + 1, session_log={"status": SessionLog.START})

    def scalars(self, step: int, values: dict[str, float]) -> None:
        self._metrics.write({"step": step, **values})
        scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write_event(step, summary={"value": scalars})

    def paths(self, step: int, values: dict[str, Any]) -> None:
        self._paths.write({"step": step, **values})

    def flush(self) -> None:
        for log in (self._metrics, self._paths, self._board):
            log.flush()

    def close(self) -> None:
        self.flush()
        self._board.close()

    def _write_event(self, step: int, **content: Any) -> None:
        self._board.write_event(self._event(wall_time=time.time(), step=step, **content))
        if self._is_local:  # so that a running TensorBoard sees it
            self._board.flush()
