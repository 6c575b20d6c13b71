"""The page as one HTML file that needs no server, since its views are drawn in advance."""
