"""`predict` over many formulas, into a resumable database (a campaign), and convex hulls of the results."""
