"""Recording conversations, and checking today's code and agents against them."""
