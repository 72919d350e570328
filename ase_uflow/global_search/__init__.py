"""`search_structures`: a search for the lowest enthalpy within a budget."""
