# The pipeline's Build stage, and the only one that runs code from this repository.
version: 0.2

env:
  shell: bash

phases:
  install:
    runtime-versions:
      python: 3.12
      nodejs: 22
    commands:
      - commands=$(PYTHONPATH=pipeline python3 -m tenantry.installation.environment)
      - export PATH="$commands:$PATH"
      - |
        if [ -f requirements-test.txt ]; then
          uv pip install --python "$commands/python" --target .tenantry/test -r requirements-test.txt
        fi
  build:
    commands:
      - tenantry step test
      - tenantry step build .tenantry/handoff

artifacts:
  base-directory: .tenantry/handoff
  files:
    - "**/*"

cache:
  paths:
    - .tenantry/cache/**/*
