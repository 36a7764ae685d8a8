"""Label Studio's JSON export: reading it, and writing a copy that it can import.

An export is a list of *tasks*, which are the rows. A task has its `data` and its *annotations*, one
for each time that a person labelled it. An annotation has a *result* for each question that it
answers. A *ground truth* is an annotation that is marked as the right one.
"""
