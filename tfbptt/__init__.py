"""Teacher forcing, BPTT or both: measured on your data and your hardware."""
