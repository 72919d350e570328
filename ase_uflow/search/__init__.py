"""The candidate pool, its sources and scorers, and the loop that schedules relaxations."""
