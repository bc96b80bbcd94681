"""AG-UI, so that chat front ends can talk to a conversation."""
