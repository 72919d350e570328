"""Doped, alloyed and non-stoichiometric crystals: their ordered parents, average crystals and supercells."""
