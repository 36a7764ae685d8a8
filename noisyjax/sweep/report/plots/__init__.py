"""The figures of a sweep. Sizes are in inches, and font sizes in points."""
