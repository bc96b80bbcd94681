"""The processes that serve and work, and how a command finds or starts one."""
