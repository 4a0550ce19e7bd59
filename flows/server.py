"""A Prefect server for the length of one command, where none is configured.

Prefect's own temporary server starts only after the flow's imports, and outlives a killed command.
"""

import atexit
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import DEVNULL

from prefect.settings import get_current_settings, temporary_settings

from inferhouse.tasks.operations.services import spawn

APP = "prefect.server.api.server:create_app"
START_UP_S = 180


@contextmanager
def available() -> Iterator[None]:
    if get_current_settings().api.url:
        yield
        return
    # The socket listens already, so the first request simply waits for the server.
    with socket.create_server(("127.0.0.1", 0)) as door:
        address = f"http://127.0.0.1:{door.getsockname()[1]}"
        own = {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT__SERVER_FINAL": "1"}
        # By default any web page that you visit could call the server.
        own |= {"PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address}
        words = "uvicorn", "--factory", APP, f"--fd={door.fileno()}", "--log-level=error"
        server = spawn(*words, env=os.environ | own, stdout=DEVNULL, pass_fds=[door.fileno()])
    # Prefect sends its last events as the interpreter exits, before these run, last first.
    atexit.register(server.wait)
    atexit.register(server.terminate)
    with temporary_settings(
        {"api.url": f"{address}/api", "api.request_timeout": START_UP_S, "server.ui.enabled": False}
    ):
        yield
