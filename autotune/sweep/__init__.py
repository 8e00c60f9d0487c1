"""Plan and measure. Nothing here knows of the fit."""
