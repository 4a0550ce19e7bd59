"""The dashboard's entry script."""

import duckdb
import streamlit as st

from inferhouse.dashboard.layout import STUDIES
from inferhouse.warehouse import text
from inferhouse.warehouse.errors import VERIFY, InferhouseError

PAGES = {"overview": "Overview", **STUDIES, "sql": "SQL"}

st.set_page_config(page_title="inferhouse", layout="wide")
pages = [st.Page(f"screens/{name}.py", title=title) for name, title in PAGES.items()]
st.html("<style>.stMainBlockContainer {padding-top: 4rem}</style>")
try:
    st.navigation(pages, position="top").run()
except InferhouseError as error:
    st.error(text.markdown(str(error)))
except duckdb.Error as error:
    damaged = f"Run {st.query_params['run']}" if "run" in st.query_params else "A file"
    st.error(f"{text.markdown(damaged)} is damaged. {VERIFY}\n\n{text.markdown(str(error))}")
