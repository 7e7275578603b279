"""What users do, for both front ends."""
