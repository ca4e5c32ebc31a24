name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

jobs:
  nox:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends qemu-user
      - run: pipx run nox
