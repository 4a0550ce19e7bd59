"""Start Streamlit, on loopback and without its calls home."""

from pathlib import Path

from streamlit import net_util
from streamlit.web import bootstrap

OPTIONS = {
    "server.address": "127.0.0.1",
    "server.allowedHosts": ["127.0.0.1", "localhost"],
    "server.headless": True,
    "server.fileWatcherType": "none",
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "viewer",
    "client.disableDataExport": True,  # Our own downloads keep formulas as text.
    "client.showErrorLinks": False,
    "theme.light.primaryColor": "#0072b2",
    "theme.dark.primaryColor": "#56b4e9",
}


def serve(port: int) -> None:
    # A request from an unknown origin makes Streamlit ask the internet for this host's address.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    options = OPTIONS | {"server.port": port}
    bootstrap.load_config_options(options)
    bootstrap.run(str(Path(__file__).with_name("app.py")), False, [], options)
