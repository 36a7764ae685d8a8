"""The kinds of label: classes, tags and numbers. Each is one object."""
