"""All the code that exists only to open what an earlier release stored."""
