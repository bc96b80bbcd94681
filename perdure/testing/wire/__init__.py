"""The providers' side of each wire format. Nothing here is shared with perdure's adapters."""
