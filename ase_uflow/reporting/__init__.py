"""Tables and plots of results. They take rows, arrays and `Atoms`, never a result class."""
