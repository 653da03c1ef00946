"""A process that does the jobs that its parent sends it, and dies with that parent.

It has no `@hydra.main`: a rank that read the command line again would start the whole sweep again.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from dkt_lightning.cli.job import attempt
from dkt_lightning.cli.main import console


def serve(parent: Connection) -> None:
    orders: queue.SimpleQueue[tuple[list[str], str, bytes] | None] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                orders.put(parent.recv())
        os._exit(1)  # however the parent ended, the system has closed its end

    os.set_inheritable(parent.fileno(), False)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # SLURM's warning to submitit, which the parent answers
    threading.Thread(target=listen, daemon=True).start()
    with console():
        while order := orders.get():
            sys.path[:], folder, work_and_job = order
            os.chdir(folder)
            outcome = attempt(*pickle.loads(work_and_job))
            sys.stdout.flush()
            parent.send(outcome)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
