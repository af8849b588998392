"""Read the links in a question, and let the model open pages and search the web."""
