"""From the data and a grid to each run's rows and labels. `lay_out` in layout.py joins it all."""
