"""Many messages under random faults, and a check of every answer."""
