"""The verify command."""

from inferhouse.tasks.progress import status
from inferhouse.warehouse import repair, text
from inferhouse.warehouse.errors import InferhouseError
from inferhouse.warehouse.store import Warehouse


def verify() -> None:
    """Exits with status 1 if a run is still damaged."""
    warehouse = Warehouse()
    with status("Verifying"):
        findings = list(repair.verify(warehouse))
    for finding in findings:
        print(text.printable(finding.text))
    if harmed := sum(not finding.mended for finding in findings):
        raise InferhouseError(f"Runs that are still damaged: {harmed:,}. The others are sound.")
    [(runs,)] = warehouse.snapshot().execute("SELECT count(*) FROM runs").fetchall()
    print(f"Every run is sound ({runs:,} in all), and the index is rebuilt.")
