"""The HTTP door to the runtime."""
