"""The dashboard's entry script."""

import streamlit as st

PAGES = {
    "routing": "Experts",
    "speculation": "Speculation",
    "judge": "Judge",
    "cache": "Prefix cache",
}

st.set_page_config(page_title="inferhouse", layout="wide")
pages = [st.Page(f"screens/{name}.py", title=title) for name, title in PAGES.items()]
st.navigation(pages, position="top").run()
