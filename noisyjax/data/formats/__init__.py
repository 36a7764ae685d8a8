"""Reading each file format into a data frame or arrays, and writing its corrected copy.

`frames.py` picks the reader of a table, and `copies.py` the writer of its copy. A table's reader
takes `expected`, some column names of which the header should have at least one. They help it to
find the header, the sheet or the question that the user means.
"""
