"""Methods that set suspect rows aside."""
