"""Plain functions as Prefect tasks, so that `tasks` also works without Prefect's start-up."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from prefect import task
from prefect.cache_policies import NO_CACHE

Args = TypeVarTuple("Args")
Returned = TypeVar("Returned")


def step(function: Callable[[*Args], Returned], *args: *Args) -> Returned:
    """Run a function as a task, in this thread, where a cancellation reaches it at once.
    Its arguments go by closure, since Prefect would walk and copy them.
    """

    @task(name=function.__name__, cache_policy=NO_CACHE, persist_result=False)
    def call() -> Returned:
        return function(*args)

    return call()
