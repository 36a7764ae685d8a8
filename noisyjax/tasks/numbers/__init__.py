"""Labels that are numbers. `task.py` has the task, and the other files are its parts."""
