"""What the Compare view shows."""
