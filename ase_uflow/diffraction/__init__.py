"""Structure solution from X-ray powder patterns."""
