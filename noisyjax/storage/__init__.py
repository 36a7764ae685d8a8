"""Files that are written whole or not at all, result folders, and the formats stored in them."""
