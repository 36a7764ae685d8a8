"""Labels that are classes. `task.py` has the task, and the other files are its parts."""
