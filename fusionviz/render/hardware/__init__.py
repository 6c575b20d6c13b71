"""What the Hardware view shows: the device, the roofline, sweeps and runtimes."""
