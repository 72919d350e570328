"""Generation of unrelaxed candidate structures for a formula."""
