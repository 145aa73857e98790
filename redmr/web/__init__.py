"""The status page, its JSON API and its metrics. All of it only reads."""
