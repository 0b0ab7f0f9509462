"""EM: the E-step, the M-steps, and the loops that alternate them."""
