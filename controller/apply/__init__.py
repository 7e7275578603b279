"""From spec files and commands to stored intent. A pass of the controller then acts on it."""
