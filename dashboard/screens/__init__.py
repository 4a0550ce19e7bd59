"""One file for each page. Streamlit would serve a folder named pages without app.py."""
