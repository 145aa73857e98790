"""Redis: key names, scripts, connections and the embedded server."""
