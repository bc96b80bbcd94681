"""`perdure demo`: a crash in the middle of real work, and the checks that it cost nothing."""
