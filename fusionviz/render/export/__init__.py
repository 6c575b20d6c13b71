"""What the Export view shows and writes: checks, the tile player and documents."""
