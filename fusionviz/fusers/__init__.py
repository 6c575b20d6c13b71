"""The automatic fusers, one module each. `registry` lists them."""
