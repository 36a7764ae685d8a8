"""An audit's files, and corrected copies."""
