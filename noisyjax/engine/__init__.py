"""Many runs at once: devices, waves and checkpoints. It knows no sweep, audit or method."""
