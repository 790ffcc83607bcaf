"""The networks of Investigator, Decision and Planner."""
