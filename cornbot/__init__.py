"""An AI assistant for Matrix."""
