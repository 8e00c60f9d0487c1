"""The release's number. The build reads it from here."""

VERSION = "0.2.0"
