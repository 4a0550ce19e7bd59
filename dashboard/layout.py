"""The parts that study pages are made of."""

import io
from collections.abc import Callable
from textwrap import dedent
from typing import Any

import streamlit as st
from pandas import DataFrame

from inferhouse.dashboard import charts
from inferhouse.dashboard.data import Reader, RunReader, warehouse
from inferhouse.dashboard.tables import table
from inferhouse.warehouse import comparison, dump, reports, text
from inferhouse.warehouse.duck import Row, literal
from inferhouse.warehouse.reports.tables import Section

STUDIES = {
    "routing": "Experts",
    "speculation": "Speculation",
    "judge": "Judge",
    "cache": "Prefix cache",
}


class Shown(RunReader):
    """The run on the page, and the one that it is compared with."""

    def __init__(self, run_id: str, other_id: str | None) -> None:
        super().__init__(run_id)
        self.other_id = other_id

    def measure(self, **options: Any) -> Row:
        measure = reports.study(self.run.study).measure
        return dict(self.remember(lambda: measure(self.db, self.run, **options), "report", options))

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
        if self.other_id:
            self.comparison(self.other_id)

    def comparison(self, other_id: str) -> None:
        def compare() -> Row:
            return comparison.compare(warehouse(), RunReader(other_id).run, self.run)

        found = self.remember(compare, "compare", other_id)
        st.subheader(f"Against {other_id}", anchor=False)
        sides = {"before": other_id, "after": "this run"}
        table(DataFrame(map(_legible, found["results"])).rename(columns=sides))
        if found["agreement"]:
            table(DataFrame(found["agreement"]))
        if settings := found["settings"]:
            with st.expander(f"Settings that differ ({len(settings)})", len(settings) < 6):
                table(DataFrame(map(_legible, settings)).rename(columns=sides))

    def panel(
        self,
        title: str,
        meaning: str,
        query: str,
        chart: Callable[[DataFrame], Any] | None = None,
        against: dict[str, str] | None = None,
    ) -> None:
        """A chart, or else a table, with the query behind it and its rows to download. `against`
        has the channels in which to draw the other run over the chart.
        """
        layers = []
        if against and (other := self.other_id):
            theirs = RunReader(other).frame(query.replace(self.run.run_id, other))
            layers.append(charts.other_run(theirs).encode(**against))
            meaning += f" The red dashes are run {other}."
        st.subheader(title, anchor=False)
        st.caption(meaning)
        rows = self.frame(query)
        if rows.empty:
            st.info("None in this run.")
            return
        if chart:
            st.altair_chart(sum(layers, chart(rows)), alt=title)
        else:
            table(rows)
        with st.expander("SQL and rows", type="compact"):
            st.code(dedent(query).strip(), "sql")
            name = f"{self.run.run_id}-{title.lower().replace(' ', '-')}.csv"
            st.download_button(
                "Download CSV", lambda: self.csv(query), name, key=title, on_click="ignore"
            )

    def section(
        self, sections: dict[str, Section], data: Row, key: str, chart: Any = None, **against: str
    ) -> Any:
        """A report's section as a panel for `side_by_side`, or false if it has no rows."""
        section = sections[key]
        return data[key] and (section.title, section.note, section.query(self.run), chart, against)

    def side_by_side(self, *panels: Any) -> None:
        """A row of panels, each given as its arguments. False ones are left out."""
        if present := [panel for panel in panels if panel]:
            for column, panel in zip(st.columns(len(present), gap="large"), present, strict=True):
                with column:
                    self.panel(*panel)

    def csv(self, query: str) -> str:
        (db := warehouse().snapshot(self.run.run_id)).define(query)
        dump.to_csv(db.db.sql(query), out := io.StringIO())
        return out.getvalue()

    def provenance(self) -> None:
        with st.expander("Provenance"):
            st.markdown(text.facts(reports.provenance(self.run)))


def _legible(compared: Row) -> Row:
    """As text, in the unit of the row's metric."""
    unit = compared.get("metric", "").rpartition(".")[2]
    return {key: text.figure(value, unit) for key, value in compared.items()}


def choose_run(study: str, first_command: str) -> Shown:
    """The page's title and run. It stops the page where there is nothing to show."""
    st.title(STUDIES[study], anchor=False)
    runs = Reader().frame(
        """
        SELECT run_id,
            concat_ws(' · ', name, run_id, parse_filename(model), nullif(status, 'completed'))
                AS label
        FROM runs WHERE study = $study ORDER BY status <> 'completed', landed_at DESC
        """,
        study=study,
    )
    if runs.empty:
        st.info(f"There are no {study} runs in this warehouse yet. Make one with either of these:")
        st.code(f"inferhouse demo\n{first_command}", "bash")
        st.stop()
    labels = dict(zip(runs.run_id.tolist(), runs.label.tolist(), strict=True))

    def pick(place: Any, title: str, parameter: str, index: int | None) -> Any:
        """Streamlit's own binding would put the label in the URL, and labels change."""
        key = f"{study} {parameter}"
        if key not in st.session_state and st.query_params.get(parameter) in labels:
            st.session_state[key] = st.query_params[parameter]
        chosen = place.selectbox(title, labels, index, labels.get, key, placeholder="Nothing")
        if chosen:
            st.query_params[parameter] = chosen
        else:
            st.query_params.pop(parameter, None)
        return chosen

    left, right = st.columns(2)
    shown = Shown(pick(left, "Run", "run", 0), pick(right, "Compare with", "against", None))
    if shown.run.status != "completed":
        st.error(text.markdown(f"This run is {shown.run.status}. {shown.run.error}"))
        shown.provenance()
        st.stop()
    return shown
