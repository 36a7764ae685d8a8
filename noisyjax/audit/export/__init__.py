"""Writing what an audit found: its tables and its page, and corrected copies of the data."""
