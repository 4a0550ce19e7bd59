"""The dashboard's entry script."""

import streamlit as st

st.set_page_config(page_title="inferhouse", layout="wide")
pages = [
    st.Page("pages/experts.py", title="Experts"),
    st.Page("pages/cache.py", title="Prefix cache"),
]
st.navigation(pages, position="top").run()
