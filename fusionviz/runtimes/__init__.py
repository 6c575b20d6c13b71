"""What a schedule costs where it is deployed, and which runtime to choose. See docs/hardware.md."""
