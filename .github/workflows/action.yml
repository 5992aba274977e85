# Uses the action of this repository as another project would.
name: action
on: [push, pull_request]
permissions:
  contents: read
jobs:
  device:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: tools/install-packages demo
      - uses: ./
        with:
          options: --link roce
      - run: ibv_devinfo | grep Ethernet
