"""Command-line mains and their named presets. All flags live here."""
