"""The dashboard's entry script."""

import duckdb
import streamlit as st

from inferhouse.dashboard.layout import STUDIES
from inferhouse.warehouse import text
from inferhouse.warehouse.errors import InferhouseError, UnknownRunError, explain

PAGES = {"overview": "Overview", **STUDIES, "sql": "SQL"}
STYLE = ".stMainBlockContainer {padding-top: 4rem} textarea {font-family: monospace !important}"

st.set_page_config(page_title="inferhouse", layout="wide")
pages = [st.Page(f"screens/{name}.py", title=title) for name, title in PAGES.items()]
st.html(f"<style>{STYLE}</style>")
try:
    st.navigation(pages, position="top").run()
except UnknownRunError:  # It was deleted after the page had listed it.
    st.rerun()
except (InferhouseError, duckdb.Error) as error:
    st.error(text.markdown(explain(error)))
