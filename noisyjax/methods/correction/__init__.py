"""Methods that train through a transition matrix."""
