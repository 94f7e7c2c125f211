"""Reading a pack. This package loads NumPy and nothing heavier."""
