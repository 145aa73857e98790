"""Starting jobs and following them: what `import redmr` gives, and what the command calls."""
