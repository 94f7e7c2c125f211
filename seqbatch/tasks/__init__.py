"""The stages that touch the data. Each is a list of independent tasks that are safe to run twice."""
