"""What the Explore view shows around the graph."""
