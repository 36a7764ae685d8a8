"""Speed and scaling, measured as ratios to a peer in the same run."""
