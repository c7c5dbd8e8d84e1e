"""One tenant's stack for a developer, kept equal to the checkout, apart from any fleet."""
