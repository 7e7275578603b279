"""Where specs and code come from: a folder, or a git commit."""
