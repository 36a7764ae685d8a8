"""From the data and a grid to each run's rows and labels."""
