"""Every change to a stored conversation, as a function of its locked log."""
