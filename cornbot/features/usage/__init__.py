"""Reports on the tokens that people and rooms have used."""
