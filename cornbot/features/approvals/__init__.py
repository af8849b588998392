"""Putting tool calls to an operator, and hearing the answer."""
