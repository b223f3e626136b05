"""From one run's program to a batch of runs on a device."""
