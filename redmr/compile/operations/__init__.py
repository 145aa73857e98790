"""The pure operations. Each has a meaning in Python, and some have faster forms that give exactly the same."""
