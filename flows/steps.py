"""Plain functions as Prefect tasks, so that `tasks` also works without Prefect's start-up."""

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from prefect import task
from prefect.cache_policies import NO_CACHE

from inferhouse.warehouse.errors import PassingError

Args = TypeVarTuple("Args")
Returned = TypeVar("Returned")
RETRY_DELAY_S = 5


def _passing(_task: Any, _run: Any, state: Any) -> bool:
    return isinstance(state.data, PassingError)


def step(function: Callable[[*Args], Returned], *args: *Args, retries: int = 0) -> Returned:
    """Run a function as a task, in this thread, where a cancellation reaches it at once.
    Its arguments go by closure, since Prefect would walk and copy them. Only a passing fault
    is retried.
    """

    @task(
        name=function.__name__,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=RETRY_DELAY_S,
        retry_condition_fn=_passing,
    )
    def call() -> Returned:
        return function(*args)

    return call()
