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
      # Each folder's tests run by themselves and from that folder, as in a project of its own.
      # Nothing is deployed yet, so tests/integration is left out. Exit code 5 means no tests.
      - |
        (
          top=$PWD
          for folder in services/*/ shared_layers/*/; do
            cd "$top/$folder" 2>/dev/null || continue
            [ -n "$(find . -name 'test_*.py' -o -name '*_test.py')" ] || continue
            PYTHONPATH="$top/.tenantry/test" python -m pytest -q --import-mode=importlib \
              --confcutdir="$top" --ignore=tests/integration . || [ $? -eq 5 ] || exit 1
          done
        )
      - tenantry step node-tests
      - tenantry step build .tenantry/handoff

artifacts:
  base-directory: .tenantry/handoff
  files:
    - "**/*"

cache:
  paths:
    - .tenantry/cache/**/*
