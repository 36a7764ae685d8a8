"""Labels that are sets of tags. `task.py` has the task, and the other files are its parts."""
