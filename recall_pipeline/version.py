"""The package's version. The build reads it from here, so it also holds in a checkout that isn't installed."""

VERSION = "0.5.0"
