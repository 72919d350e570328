"""Dynamic and thermodynamic stability of one crystal."""
