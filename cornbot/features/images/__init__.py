"""Drawing and editing pictures, with `!image` and the tool `generate_image`."""
