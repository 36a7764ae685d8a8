"""Finding image files in folders and tables, and decoding them into pixels."""
