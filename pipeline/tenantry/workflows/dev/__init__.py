"""The workflow of `tenantry dev`."""
