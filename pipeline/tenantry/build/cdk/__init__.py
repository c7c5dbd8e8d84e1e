"""Turns a CDK app into a service's templates. Start at service.synthesize_service."""
