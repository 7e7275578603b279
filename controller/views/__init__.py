"""What users read: status, explanations, history, logs, metrics and results."""
