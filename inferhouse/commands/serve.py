"""Commands for servers."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inferhouse.warehouse.store import Warehouse

SERVE = r"""PYTHONPATH={folder} \
COLLECTIVESPEC_P0_POLICY_PATH=policy.json COLLECTIVESPEC_P0_LOG_DIR=logs \
vllm serve MODEL --host 127.0.0.1 \
  --speculative-config '{{"method": "ngram", "num_speculative_tokens": 4}}' \
  --scheduler-cls inferhouse_engine.overlay.Scheduler \
  --worker-extension-cls inferhouse_engine.overlay.Worker"""


def dashboard(*, port: Annotated[int, Parameter(help="The port, on 127.0.0.1.")] = 8501) -> None:
    from inferhouse.dashboard.server import serve

    Warehouse()
    serve(port)


def overlay(folder: Annotated[Path, Parameter(help="Where to put the package.")], /) -> None:
    from inferhouse.tasks.jobs import copy_engine

    copy_engine(folder)
    print(SERVE.format(folder=shlex.quote(str(folder.absolute()))))
