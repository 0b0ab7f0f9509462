"""Compiled loops. Each is serial and releases the GIL; `mixtura._parallel` drives them."""
