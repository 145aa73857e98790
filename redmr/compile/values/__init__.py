"""What an expression is for many records at once."""
