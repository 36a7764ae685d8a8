"""Many runs at once: devices, waves and the store of finished runs. It names no method."""
