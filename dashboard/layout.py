"""The parts that study pages are made of."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from textwrap import dedent
from typing import Any

import streamlit as st
from pandas import DataFrame

from inferhouse.warehouse import dump, reports, text
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.reports.tables import Section
from inferhouse.warehouse.snapshot import Snapshot
from inferhouse.warehouse.store import Warehouse
from inferhouse.warehouse.tables.runs import Run


@dataclass
class Shown:
    """The run on the page."""

    run: Run
    db: Snapshot

    @property
    def only(self) -> str:
        return f"run_id = {literal(self.run.run_id)}"

    def opening(self, headline: str, figures: dict[str, tuple[str, str]]) -> None:
        """The answer in a sentence, then each figure with its definition."""
        st.markdown(f"##### {text.markdown(headline)}")
        for warning in self.run.warnings:
            st.warning(text.markdown(warning))
        for column, (label, (value, meaning)) in zip(
            st.columns(len(figures)), figures.items(), strict=True
        ):
            column.metric(label, value, help=meaning, border=True)

    def panel(
        self, title: str, meaning: str, query: str, chart: Callable[[DataFrame], Any] | None = None
    ) -> None:
        """A chart, or else a table, with the query behind it and its rows to download."""
        st.subheader(title, anchor=False)
        st.caption(meaning)
        rows = self.db.execute(query).df()
        if rows.empty:
            st.info("None in this run.")
            return
        if chart:
            st.altair_chart(chart(rows), alt=title)
        else:
            table(rows)
        with st.expander("SQL and rows", type="compact"):
            st.code(dedent(query).strip(), "sql")
            name = f"{self.run.run_id}-{title.lower().replace(' ', '-')}.csv"
            st.download_button("Download CSV", lambda: self.csv(query), name, key=title)

    def section(self, sections: dict[str, Section], data: Row, key: str, chart: Any = None) -> Any:
        """A report's section as a panel for `side_by_side`, or false if it has no rows."""
        section = sections[key]
        return data[key] and (section.title, section.note, section.query(self.run), chart)

    def side_by_side(self, *panels: Any) -> None:
        """A row of panels, each given as its arguments. False ones are left out."""
        if present := [panel for panel in panels if panel]:
            for column, panel in zip(st.columns(len(present), gap="large"), present, strict=True):
                with column:
                    self.panel(*panel)

    def csv(self, query: str) -> str:
        dump.to_csv(self.db.db.cursor().sql(query), out := io.StringIO())
        return out.getvalue()

    def provenance(self) -> None:
        with st.expander("Provenance"):
            st.markdown(text.facts(reports.provenance(self.run)))


def table(rows: DataFrame) -> None:
    def column(name: str) -> Any:
        label = name.replace("_", " ")
        if text.PERCENT.search(name):
            return st.column_config.NumberColumn(label, format="percent")
        if rows[name].dtype.kind in "fi" and not text.UNGROUPED.search(name):
            return st.column_config.NumberColumn(label, format="localized")
        return label

    config = {name: column(name) for name in rows.columns}
    st.dataframe(rows, hide_index=True, column_config=config, placeholder="n/a")


def choose_run(study: str, first_command: str, place: Any) -> Shown:
    """Stops the page where there is nothing to show."""
    warehouse = Warehouse()
    runs = warehouse.snapshot().rows(
        "SELECT run_id, name, model, status, started_at FROM runs WHERE study = $study "
        "ORDER BY status <> 'completed', landed_at DESC",
        study=study,
    )
    if not runs:
        st.info(f"There are no {study} runs in this warehouse yet. Make one with either of these:")
        st.code(f"inferhouse demo\n{first_command}", "bash")
        st.stop()
    labels = {
        run["run_id"]: " · ".join(
            filter(None, [run["name"], run["run_id"], (run["model"] or "").split("/")[-1]])
        )
        + ("" if run["status"] == "completed" else f" ({run['status']})")
        for run in runs
    }
    # Streamlit's own binding would put the label in the URL, and labels change.
    if st.session_state.get(study) not in labels and st.query_params.get("run") in labels:
        st.session_state[study] = st.query_params["run"]
    run_id = st.query_params["run"] = place.selectbox(
        "Run", labels, format_func=labels.get, key=study
    )
    db = warehouse.snapshot(run_id)
    shown = Shown(db.find(run_id), db)
    if shown.run.status != "completed":
        st.error(text.markdown(f"This run is {shown.run.status}. {shown.run.error}"))
        shown.provenance()
        st.stop()
    return shown
