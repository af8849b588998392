"""One folder for each feature. `cornbot/feature.py` has the interface that they implement."""
