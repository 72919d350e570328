"""Space groups: detection, operations, symbols, Wyckoff positions, subgroups and canonical settings."""
