"""A run's logs: JSON lines and TensorBoard events, both cut back to the step it resumes from."""

import json
import time
from typing import Any

from etils import epath

from hyperjax import files
from hyperjax.errors import UserError

_SECONDS_BETWEEN_UPLOADS = 30


def read_rows(path: epath.Path, until: int) -> list[dict[str, Any]]:
    """A log's rows up to a step. A run that was killed, or still goes on, has more."""
    # What follows the last newline is empty, or a row that a kill tore.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    try:
        return [row for row in map(json.loads, filter(None, lines)) if row["step"] <= until]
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
        from tensorboardX import SummaryWriter

        self._metrics = JsonLines(workdir / "metrics.jsonl", keep_until)
        self._paths = JsonLines(workdir / "paths.jsonl", keep_until)
        self._board = SummaryWriter(str(workdir / "tensorboard"), purge_step=keep_until + 1)

    def scalars(self, step: int, values: dict[str, float]) -> None:
        self._metrics.write({"step": step, **values})
        for name, value in values.items():
            self._board.add_scalar(name, value, step)

    def paths(self, step: int, values: dict[str, Any]) -> None:
        self._paths.write({"step": step, **values})

    def flush(self) -> None:
        for log in (self._metrics, self._paths, self._board):
            log.flush()

    def close(self) -> None:
        self.flush()
        self._board.close()
