"""The file formats, the run folder, and the data that comes with the package."""
