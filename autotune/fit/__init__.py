"""From measurements to tables. Nothing here knows of the sweep."""
