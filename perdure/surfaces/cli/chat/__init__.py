"""`perdure chat`: a conversation with an input line that is always open."""
