"""Commands that keep running."""

from typing import Annotated

from cyclopts import Parameter

from inferhouse.warehouse.store import Warehouse


def dashboard(*, port: Annotated[int, Parameter(help="The port, on 127.0.0.1.")] = 8501) -> None:
    from inferhouse.dashboard.server import serve

    Warehouse()
    serve(port)
