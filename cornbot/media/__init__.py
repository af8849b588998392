"""Attachments, turned into what a model can read."""
