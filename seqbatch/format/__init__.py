"""What a pack is, byte for byte; shared by the writer and the reader. docs/format.md is the specification."""
