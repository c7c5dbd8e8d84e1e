"""Installs and bundles Node.js code."""
