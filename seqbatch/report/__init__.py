"""What people are shown of a plan or a pack: in the terminal, and as a page."""
