"""Every study once, small enough for a laptop."""

from pathlib import Path

from prefect import flow

from inferhouse.flows.routing import routing
from inferhouse.tasks.routing.params import RoutingParams

MOE_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


@flow
def demo(warehouse: Path | None = None) -> list[str]:
    """Run each study on a small real model. Returns the runs' ids."""
    experts = RoutingParams(
        model=MOE_MODEL, engine="torch", max_new_tokens=8, name="demo-routing", tag=["demo"]
    )
    return [routing(experts, warehouse)]
