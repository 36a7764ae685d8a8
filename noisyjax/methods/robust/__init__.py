"""Methods whose loss or inputs resist wrong labels."""
