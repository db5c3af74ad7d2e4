"""Sets and penalties, each with an exact proximal operator."""
