"""The tests, laid out as the packages are, with whole-daemon stories in e2e."""
