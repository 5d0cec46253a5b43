"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

import typer

from .commands.app import forward, repair, tail, worker
from .commands.local import broker, demo
from .commands.models import models
from .commands.streams import evaluate, replay
from .commands.synthetic import generate, reproduce
from .options import say

cli = typer.Typer(help="Online classifiers as a Kafka service.", add_completion=False, rich_markup_mode=None)
for command in demo, broker, worker, replay, forward, tail, evaluate, reproduce, generate, repair:
    cli.command()(command)
cli.add_typer(models, name="models")


def main() -> NoReturn:
    faulthandler.enable()  # a crash in a kernel or in librdkafka then says where each thread was
    # Both would only slow the imports: nothing here multiplies large matrices, or makes cycles in bulk.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)  # so that these clean up as Ctrl-C does
    try:
        status = cli(sys.argv[1:] or ["--help"], prog_name="driftwell", standalone_mode=False) or 0
    except SystemExit as request:
        status = request.code
    except Exception as error:
        status = getattr(error, "exit_code", 1)
        if line := _one_line(error):
            say("error: " + " ".join(line.split()))
        else:
            traceback.print_exc()
    if threading.active_count() == 1:
        gc.freeze()  # or the exit would search all objects for cycles
        sys.exit(status)
    # Faust leaves threads that would hold up an ordinary exit.
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status if isinstance(status, int) else 1)


def _one_line(error: Exception) -> str | None:
    """What to tell the user, or None for a fault of our own."""
    if hasattr(error, "format_message"):
        return error.format_message()  # type: ignore
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    from confluent_kafka import KafkaException

    from ...models.errors import DriftwellError

    if isinstance(error, KafkaException):
        return f"Kafka: {error.args[0].str()}"
    return str(error) if isinstance(error, DriftwellError) else None
