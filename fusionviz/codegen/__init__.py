"""A schedule as code that runs. Each back end is a walk over the kernels' loop nests."""
