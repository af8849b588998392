"""The making of a first configuration."""
