"""From YAML to validated objects, with the line of every field."""
