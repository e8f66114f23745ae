"""Functions with the signatures that other libraries gave them."""
