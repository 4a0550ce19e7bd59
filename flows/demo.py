"""Every study once, small enough for a laptop."""

from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from inferhouse.flows.cache import cache
from inferhouse.flows.routing import routing
from inferhouse.tasks import samples
from inferhouse.tasks.cache.params import CacheParams
from inferhouse.tasks.routing.params import RoutingParams

MOE_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TAGS = ["demo"]


@flow
def demo(warehouse: Path | None = None) -> list[str]:
    """Run each study on a small real model. Returns the runs' ids."""
    experts = RoutingParams(
        model=MOE_MODEL, engine="torch", max_new_tokens=8, name="demo-routing", tag=TAGS
    )
    run_ids = [routing(experts, warehouse)]
    with TemporaryDirectory() as scratch:
        chats = samples.write(samples.chats(), Path(scratch, "chats.jsonl"))
        prefixes = CacheParams(
            trace=chats, model=MOE_MODEL, block_size=16, capacity=128, name="demo-cache", tag=TAGS
        )
        run_ids.append(cache(prefixes, warehouse))
    return run_ids
