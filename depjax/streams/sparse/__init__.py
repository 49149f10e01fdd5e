"""Tables of sparse rows, which streams emit and losses multiply without making them dense."""
