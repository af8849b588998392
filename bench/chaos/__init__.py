"""Many actions under random faults, and a check of each one's outcome."""
