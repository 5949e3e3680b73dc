"""The release of nestjit. The build reads it from here."""

VERSION = "0.4.0"
