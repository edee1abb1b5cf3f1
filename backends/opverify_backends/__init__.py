"""The backends that ship with opverify, each found through the `opverify.backends` entry point."""
