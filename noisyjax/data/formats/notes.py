"""How a reader tells the user what of a file it could not use."""

NOTES = "noisyjax.notes"  # The key in a frame's `attrs` that holds a list of such messages.
