"""`predict` and `rank`, with their options and their result class."""
