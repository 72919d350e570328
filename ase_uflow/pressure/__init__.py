"""`scan_pressure`: the stable phases of a compound over a range of pressures."""
