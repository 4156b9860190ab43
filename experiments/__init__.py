"""The thesis's claims and figures, one module each; `scripts/reproduce.py` runs them."""
