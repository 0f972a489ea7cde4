"""What all commands share: joining other hosts, the compilation cache, and how errors end."""

import difflib
import errno
import io
import os
import signal
import sys
from collections.abc import Callable

import jax
from absl import app, flags, logging

from hyperjax import console, parallel
from hyperjax.cache import cache_dir
from hyperjax.errors import UserError
from hyperjax.training.signals import Stopped

_DISTRIBUTED = flags.DEFINE_bool(
    "distributed", False, "Run on several hosts, found through Cloud TPU or Slurm."
)
_COORDINATOR = flags.DEFINE_string(
    "coordinator", None, "HOST:PORT of process 0, to run on several hosts that you start yourself."
)
_NUM_PROCESSES = flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.")
_PROCESS_ID = flags.DEFINE_integer("process_id", None, "With --coordinator: this one, from 0.")


def run_command(main: Callable[[list[str]], None], argv: list[str] | None = None) -> None:
    """Parse the flags and call `main`. A user's mistake ends in one message, with status 1."""

    def guarded(arguments: list[str]) -> None:
        try:
            _set_up()
            main(arguments)
        except Stopped as stop:
            console.say(str(stop))
            parallel.disconnect()
            if stop.signal == signal.SIGINT:
                _end_as_interrupted()
            sys.exit(128 + stop.signal)  # so that nothing takes the run for finished
        except KeyboardInterrupt:
            _end_as_interrupted()
        except Exception as error:
            parallel.leave_soon()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                sys.exit(f"error: the disk is full ({error}). Free some, and run the same command.")
            if isinstance(error, UserError | OSError):
                sys.exit(f"error: {error}")
            if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
                sys.exit(
                    f"error: out of memory. {error}\nLower train.batch_size or data.image_size."
                )
            raise

    # --help shows the script's own docstring and flags, and these are in the package.
    command = sys.modules[getattr(main, "func", main).__module__]
    sys.modules["__main__"].__doc__ = command.__doc__
    for module in (command.__name__, __name__):
        for flag in flags.FLAGS.get_flags_for_module(module):
            flags.FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    app.run(guarded, argv, flags_parser=_parse_flags)


def _parse_flags(argv: list[str]) -> list[str]:
    """Suggest only our own flags for a mistyped one. absl would suggest any library's."""
    try:
        return flags.FLAGS(argv)
    except flags.UnrecognizedFlagError as error:
        ours = [flag.name for flag in flags.FLAGS.get_key_flags_for_module(sys.argv[0])]
        (nearest,) = difflib.get_close_matches(error.flagname, ours, n=1, cutoff=0)
        sys.exit(
            f"error: there is no flag --{error.flagname}; did you mean --{nearest}? See --help."
        )
    except flags.Error as error:
        sys.exit(f"error: {error} See --help.")


def _end_as_interrupted() -> None:
    """Die of SIGINT itself, since a shell gives up its loop or script only then."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


def _set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a class name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    if not flags.FLAGS["verbosity"].present:
        logging.set_verbosity(logging.WARNING)
    # Otherwise a gs:// path imports TensorFlow wherever it is installed.
    os.environ.setdefault("EPATH_USE_TF", "0")
    _join_hosts()
    if (programs := jax.config.values["jax_compilation_cache_dir"]) is None:
        programs = str(cache_dir() / "programs")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if programs:  # JAX takes an empty name for no cache
        parallel.cache_programs(programs)


def _join_hosts() -> None:
    explicit = (_COORDINATOR.value, _NUM_PROCESSES.value, _PROCESS_ID.value)
    if explicit.count(None) not in (0, 3):
        raise UserError("--coordinator, --num_processes and --process_id go together")
    if _DISTRIBUTED.value or _COORDINATOR.value:
        try:
            parallel.connect(*explicit)
        except ValueError as error:
            raise UserError(
                f"cannot join the other hosts ({error}). Outside Cloud TPU and Slurm, give "
                "--coordinator=HOST:PORT, --num_processes and --process_id."
            ) from error
