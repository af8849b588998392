"""The one path that every turn takes."""
